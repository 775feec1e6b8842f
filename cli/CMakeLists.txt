find_package(CLI11 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources main.cpp)
add_library(snug_command OBJECT ${sources})
set_target_properties(snug_command PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(snug_command PRIVATE SNUG_VERSION="${PROJECT_VERSION}")
target_link_libraries(snug_command PRIVATE snug_options CLI11::CLI11)
snug_allow_includes(snug_command cli runtime ops planner models import train)
snug_unite(snug_command)
target_link_libraries(snug_library PRIVATE $<BUILD_INTERFACE:snug_command>)
# The option parser is mostly CLI11's templates, and runs once.
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(snug_cli main.cpp)
set_target_properties(snug_cli PROPERTIES OUTPUT_NAME snug RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(snug_cli PRIVATE snug::snug)
# Tests and benchmarks see every folder through these links.
snug_allow_includes(snug_cli cli runtime ops planner models import train)
