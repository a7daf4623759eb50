cmake_minimum_required(VERSION 3.25)
project(keel VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

option(KEEL_TESTS "Build the tests" ON)
option(KEEL_WERROR "Treat compiler warnings as errors" OFF)

find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

include(cmake/LibTorch.cmake)
include(cmake/Cuda.cmake)
include(cmake/Layers.cmake)

keel_layer(core PUBLIC Threads::Threads nlohmann_json::nlohmann_json PRIVATE spdlog::spdlog yaml-cpp OpenSSL::Crypto)
target_compile_definitions(keel_core PRIVATE KEEL_VERSION="${PROJECT_VERSION}")
keel_layer(chem PUBLIC keel_core)
keel_layer(text PUBLIC keel_core PRIVATE ZLIB::ZLIB ${ZSTD_LIBRARY})

# keel_ops leaves the choice of kernels to the program: the tests also link them emulated on the CPU.
if(KEEL_WITH_CUDA)
  file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/*.cu)
  add_library(keel_kernels OBJECT ${kernel_sources})
  keel_torch_layer(ops PUBLIC keel_core keel_torch keel_torch_cuda EXCEPT gpu_absent.cpp)
else()
  add_library(keel_kernels OBJECT src/kernels/without_cuda.cpp)
  keel_torch_layer(ops PUBLIC keel_core keel_torch EXCEPT gpu_cuda.cpp)
endif()
keel_compile_options(keel_kernels)
set_target_properties(keel_kernels PROPERTIES UNITY_BUILD OFF)

keel_torch_layer(nn PUBLIC keel_ops)
keel_torch_layer(guards PUBLIC keel_nn)
keel_torch_layer(engine PUBLIC keel_guards)
keel_torch_layer(tasks PUBLIC keel_engine keel_chem keel_text)
keel_torch_layer(tools PUBLIC keel_tasks)
keel_embed_configs(keel_tools)

# LibTorch is linked, but its headers stay out of the command line's way.
add_executable(keel src/cli/command_line.cpp src/cli/main.cpp)
target_link_libraries(keel PRIVATE $<LINK_ONLY:keel_tools> keel_core keel_kernels CLI11::CLI11)
keel_compile_options(keel)
target_compile_options(keel PRIVATE $<$<CONFIG:Release>:-O1>)

if(KEEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
