# A unity build includes the sources, which GCC then takes for headers that should have no anonymous namespace.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Werror;-Wno-missing-field-initializers;$<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>;-fno-semantic-interposition>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;--expt-relaxed-constexpr>")

# drover_library([WITHOUT sources...] [PUBLIC libraries...] [PRIVATE libraries...])
# Makes a target from the sources of the current folder: src/train/optim becomes drover_train_optim.
function(drover_library)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  string(REPLACE "/" "_" name ${folder})
  cmake_parse_arguments(given "" "" "WITHOUT;PUBLIC;PRIVATE" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp *.h)
  list(REMOVE_ITEM sources ${given_WITHOUT})
  add_library(drover_${name} STATIC ${sources})
  set_target_properties(drover_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(drover_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(drover_${name} PUBLIC ${given_PUBLIC} PRIVATE ${given_PRIVATE})
endfunction()
