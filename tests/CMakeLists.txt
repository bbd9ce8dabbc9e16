find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
add_custom_target(tests)

# Optimising test code would cost more time than it saves.
add_compile_options(-O0)

# unit/FOLDER holds the GoogleTest cases of src/FOLDER, and becomes the program FOLDER_test.
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS unit/${folder}/*.cpp)
  if(sources)
    string(REPLACE "/" "_" name ${folder})
    add_executable(${name}_test ${sources})
    target_include_directories(${name}_test PRIVATE unit)
    target_compile_definitions(${name}_test PRIVATE DROVER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_link_libraries(${name}_test PRIVATE drover_${name} GTest::gmock GTest::gtest_main rapidcheck)
    add_test(NAME ${name} COMMAND ${name}_test)
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
    add_dependencies(tests ${name}_test)
  endif()
endforeach()

# probes/LIBRARY_probe.cpp shows drover_LIBRARY to the Python tests, which compare it with the reference.
file(GLOB probes CONFIGURE_DEPENDS probes/*_probe.cpp)
foreach(probe IN LISTS probes)
  get_filename_component(program ${probe} NAME_WE)
  string(REGEX REPLACE "_probe$" "" name ${program})
  add_executable(${program} ${probe})
  target_link_libraries(${program} PRIVATE drover_${name})
  add_dependencies(tests ${program})
endforeach()

# llama.cpp is the reference for GGUF files.
find_library(llama_library llama REQUIRED)
add_executable(llama_cpp probes/llama_cpp.cpp)
target_link_libraries(llama_cpp PRIVATE ${llama_library} nlohmann_json::nlohmann_json)
add_dependencies(tests llama_cpp)

add_executable(tool_calls probes/tool_calls.cpp)
target_link_libraries(tool_calls PRIVATE drover_data)
add_dependencies(tests tool_calls)

# The program with a mock for a GPU, whose gpu_runtime() the linker finds first.
file(GLOB sources CONFIGURE_DEPENDS mock_gpu/*.cpp)
add_executable(drover_on_mock ${sources})
target_compile_options(drover_on_mock PRIVATE -O1)
target_link_libraries(drover_on_mock PRIVATE drover_cli drover_api)
add_dependencies(tests drover_on_mock)

# The tests build it against an installed copy. This is for the linter.
add_library(api_example OBJECT ${PROJECT_SOURCE_DIR}/examples/api/stop_early.cpp)
target_include_directories(api_example PRIVATE ${PROJECT_SOURCE_DIR}/include)

# The tests preload these.
foreach(name faults write_trace)
  add_library(${name} MODULE probes/${name}.cpp)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(tests ${name})
endforeach()
