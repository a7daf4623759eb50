# Decides whether the CUDA kernels are built, and sets KEEL_WITH_CUDA.

set(KEEL_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for whenever that is possible")
set(KEEL_WITH_CUDA OFF)

if(KEEL_CUDA)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(KEEL_NVCC nvcc PATHS /usr/local/cuda/bin)
    if(KEEL_NVCC)
      set(CMAKE_CUDA_COMPILER ${KEEL_NVCC})
    endif()
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(obstacle "nvcc was not found")
  elseif(NOT TARGET keel_torch_cuda)
    set(obstacle "this LibTorch has no CUDA")
  else()
    set(KEEL_WITH_CUDA ON)
  endif()
  if(NOT KEEL_WITH_CUDA AND NOT KEEL_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "KEEL_CUDA is on, but ${obstacle}.")
  endif()
else()
  set(obstacle "KEEL_CUDA is off")
endif()

if(NOT KEEL_WITH_CUDA)
  message(STATUS "Building for the CPU alone: ${obstacle}")
  return()
endif()

# sm_86 and sm_89 run the sm_80 code; later GPUs compile its PTX. 90a has Hopper's own matrix instruction; plain 90
# runs the sm_80 path on Hopper.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80 90a-real)
endif()
set(CMAKE_CUDA_STANDARD 17)  # The newest that CMake 3.25 knows for CUDA.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
target_link_libraries(keel_torch_cuda INTERFACE CUDA::cudart)
