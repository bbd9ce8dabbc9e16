# NAME_fuzzer.cpp becomes the program NAME_fuzzer. It gets drover_base, the libraries in NAME_libraries, and the files
# of src/ in NAME_sources, which spares it the rest of their folder and all that the folder needs.
set(jinja_libraries drover_data_chat)
set(tokenizer_libraries drover_data_tokenizer)
set(shards_sources data/files/token_shard.cpp)
set(safetensors_sources checkpoint/files/safetensors.cpp checkpoint/files/tensor_io.cpp)
# Only the writing half of tensor_io.cpp, which is never called, refers to other folders.
set(safetensors_libraries torch -no-pie -Wl,--unresolved-symbols=ignore-all)

add_custom_target(fuzzers)
file(GLOB fuzzers CONFIGURE_DEPENDS *_fuzzer.cpp)
foreach(fuzzer IN LISTS fuzzers)
  get_filename_component(program ${fuzzer} NAME_WE)
  string(REGEX REPLACE "_fuzzer$" "" name ${program})
  if(DROVER_FUZZ)
    list(TRANSFORM ${name}_sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
    add_executable(${program} ${fuzzer} ${${name}_sources})
    target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  else()
    # This puts the source into compile_commands.json, for clang-tidy.
    add_library(${program} OBJECT ${fuzzer})
  endif()
  target_link_libraries(${program} PRIVATE drover_base ${${name}_libraries})
  add_dependencies(fuzzers ${program})
endforeach()
