find_package(CLI11 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(snug_cli ${sources})
set_target_properties(snug_cli PROPERTIES OUTPUT_NAME snug RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(snug_cli PRIVATE SNUG_VERSION="${PROJECT_VERSION}")
target_link_libraries(snug_cli PRIVATE snug::snug snug_options CLI11::CLI11)
snug_allow_includes(snug_cli cli runtime ops planner models train)
# The option parser is mostly CLI11's templates, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
