cmake_minimum_required(VERSION 3.20)
project(stop_early CXX)

find_package(drover REQUIRED)
add_executable(stop_early stop_early.cpp)
target_link_libraries(stop_early PRIVATE drover::drover)
