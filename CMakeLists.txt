cmake_minimum_required(VERSION 3.25)
project(keel VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

option(KEEL_TESTS "Build the tests" ON)
option(KEEL_WERROR "Treat compiler warnings as errors" OFF)

find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

include(cmake/Layers.cmake)

keel_layer(core PUBLIC Threads::Threads nlohmann_json::nlohmann_json PRIVATE spdlog::spdlog yaml-cpp OpenSSL::Crypto)
keel_layer(chem PUBLIC keel_core)
keel_layer(text PUBLIC keel_core PRIVATE ZLIB::ZLIB ${ZSTD_LIBRARY})

if(KEEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
