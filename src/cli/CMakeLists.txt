file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_executable(drover ${sources})
target_link_libraries(drover PRIVATE drover_train CLI11::CLI11)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS DROVER_VERSION="${PROJECT_VERSION}")
