cmake_minimum_required(VERSION 3.20)
project(berth LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

add_subdirectory(dialects)
add_subdirectory(native)
