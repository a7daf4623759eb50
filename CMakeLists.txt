cmake_minimum_required(VERSION 3.25)
project(keel VERSION 0.2.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

option(KEEL_TESTS "Build the tests, which need GoogleTest" OFF)
option(KEEL_WERROR "Treat compiler warnings as errors" OFF)

find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)
find_library(CCTZ_LIBRARY cctz REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_library(ONIGURUMA_LIBRARY onig REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

if(SKBUILD)
  include(cmake/PythonPackages.cmake)
endif()
include(cmake/LibTorch.cmake)
include(cmake/Cuda.cmake)
include(cmake/Collectives.cmake)
include(cmake/Layers.cmake)
include(cmake/Resources.cmake)

keel_layer(core PUBLIC Threads::Threads nlohmann_json::nlohmann_json
           PRIVATE spdlog::spdlog yaml-cpp OpenSSL::Crypto ${UTF8PROC_LIBRARY} ${CMAKE_DL_LIBS})
target_compile_definitions(keel_core PRIVATE KEEL_VERSION="${PROJECT_VERSION}")
keel_layer(data PUBLIC keel_core EXCEPT data/text/arrow/parquet_module.cpp
           PRIVATE ZLIB::ZLIB ${ZSTD_LIBRARY} ${CSV_LIBRARY} ${ONIGURUMA_LIBRARY} ${UTF8PROC_LIBRARY} ${CMAKE_DL_LIBS})
target_link_libraries(keel_data PRIVATE keel_resources ${CCTZ_LIBRARY} ${SENTENCEPIECE_LIBRARY} OpenSSL::Crypto)
keel_layer(chem PUBLIC keel_data)

# keel_ops leaves the choice of kernels to the program: the tests also link them emulated on the CPU.
if(KEEL_WITH_CUDA)
  file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/kernels/*.cu)
  add_library(keel_kernels OBJECT ${kernel_sources})
  string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
  string(REGEX REPLACE "([0-9]+a?)(-real)?" "sm_\\1" architectures "${architectures}")
  target_compile_definitions(keel_kernels PRIVATE "KEEL_ARCHITECTURES=\"${architectures}\"")
  keel_torch_layer(ops WITH platform errors PUBLIC keel_core keel_torch keel_torch_cuda EXCEPT platform/gpu_absent.cpp)
else()
  add_library(keel_kernels OBJECT src/kernels/without_cuda.cpp)
  keel_torch_layer(ops WITH platform errors PUBLIC keel_core keel_torch
                   EXCEPT platform/gpu_cuda.cpp platform/fp8_product_cuda.cpp)
endif()
keel_compile_options(keel_kernels)
set_target_properties(keel_kernels PROPERTIES UNITY_BUILD OFF)

keel_torch_layer(guards WITH nn precision PUBLIC keel_ops)
keel_position_independent(keel_core keel_kernels keel_ops keel_guards)
keel_torch_layer(train WITH optim distributed runtime models run PUBLIC keel_guards keel_chem
                 PRIVATE keel_collectives keel_resources EXCEPT ${KEEL_UNUSED_COLLECTIVES})
keel_torch_layer(commands WITH diagnostics properties bench report PUBLIC keel_train keel_resources)
# LibTorch is linked, but its headers stay out of the command line's way.
keel_torch_layer(cli PUBLIC keel_core CLI11::CLI11 $<LINK_ONLY:keel_commands> EXCEPT cli/main.cpp)
keel_task_folders()

add_executable(keel src/cli/main.cpp)
target_link_libraries(keel PRIVATE keel_tasks keel_kernels)
keel_compile_options(keel)

# What a task builds besides.
file(GLOB_RECURSE task_builds CONFIGURE_DEPENDS src/tasks/build.cmake)
foreach(file ${task_builds})
  include(${file})
endforeach()

include(cmake/Parquet.cmake)
include(cmake/Install.cmake)

if(KEEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
