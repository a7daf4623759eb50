# Finds LibTorch and defines keel_torch and, with CUDA, keel_torch_cuda.
#
# LibTorch's own CMake package is not used: it ignores CMAKE_CUDA_ARCHITECTURES, and it refuses a CUDA wheel on a
# machine without the toolkit.

set(KEEL_TORCH_DIR "" CACHE PATH "LibTorch's folder, with include/ and lib/")
if(NOT KEEL_TORCH_DIR)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/find-libtorch ${CMAKE_PREFIX_PATH}
                  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "No LibTorch was found. Run scripts/setup, or name one with -DKEEL_TORCH_DIR=FOLDER.")
  endif()
  set(KEEL_TORCH_DIR ${found} CACHE PATH "LibTorch's folder, with include/ and lib/" FORCE)
endif()
if(NOT EXISTS ${KEEL_TORCH_DIR}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "${KEEL_TORCH_DIR} is no LibTorch: it has no lib/libtorch_cpu.so.")
endif()
message(STATUS "LibTorch: ${KEEL_TORCH_DIR}")

add_library(keel_torch INTERFACE IMPORTED)
target_include_directories(keel_torch INTERFACE ${KEEL_TORCH_DIR}/include ${KEEL_TORCH_DIR}/include/torch/csrc/api/include)
target_link_libraries(keel_torch INTERFACE ${KEEL_TORCH_DIR}/lib/libtorch_cpu.so ${KEEL_TORCH_DIR}/lib/libc10.so)
# conda's LibTorch needs the libstdc++ that lies beside it, which is newer than the system's.
if(EXISTS ${KEEL_TORCH_DIR}/conda-meta AND EXISTS ${KEEL_TORCH_DIR}/lib/libstdc++.so.6)
  target_link_libraries(keel_torch INTERFACE ${KEEL_TORCH_DIR}/lib/libstdc++.so.6)
endif()

if(EXISTS ${KEEL_TORCH_DIR}/lib/libtorch_cuda.so)
  add_library(keel_torch_cuda INTERFACE IMPORTED)
  target_link_libraries(keel_torch_cuda INTERFACE ${KEEL_TORCH_DIR}/lib/libtorch_cuda.so ${KEEL_TORCH_DIR}/lib/libc10_cuda.so)
endif()
