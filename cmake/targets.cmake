add_compile_options(-Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers)

# drover_library(NAME [PUBLIC libraries...] [PRIVATE libraries...])
# Makes the target drover_NAME from the sources of the current folder.
function(drover_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
  add_library(drover_${name} STATIC ${sources})
  set_target_properties(drover_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(drover_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(drover_${name} ${ARGN})
endfunction()
