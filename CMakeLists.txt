cmake_minimum_required(VERSION 3.28)
project(drover VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

option(DROVER_BUILD_TESTS "Add the test programs, which the target `tests` builds" ON)
option(DROVER_FUZZ "Link the libFuzzer programs, which the target `fuzzers` builds" OFF)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# A folder may include only those before it in this file; scripts/check_folder_order.py holds the code to that.
file(STRINGS src/folders.txt folders)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/folders.txt)
foreach(folder IN LISTS folders)
  add_subdirectory(src/${folder})
endforeach()

if(DROVER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests EXCLUDE_FROM_ALL)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
if(DROVER_BUILD_TESTS OR DROVER_FUZZ)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
endif()
