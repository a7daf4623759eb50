cmake_minimum_required(VERSION 3.25)
project(keel_example LANGUAGES CXX)

find_package(keel 0.1 REQUIRED)

add_executable(example main.cpp)
target_link_libraries(example PRIVATE keel::keel)
