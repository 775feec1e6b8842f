# Only scripts/fuzz builds this, with clang.
add_executable(snug_fuzz EXCLUDE_FROM_ALL targets.cpp)
snug_add_test_target(snug_fuzz)
target_link_libraries(snug_fuzz PRIVATE PNG::PNG PkgConfig::snug_zip)
target_link_options(snug_fuzz PRIVATE -fsanitize=fuzzer)

# The fuzzer is steered by the parsers' branches. Counting those of the kernels and the search would only slow it.
if(SNUG_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
  target_compile_options(snug_train PRIVATE -fsanitize=fuzzer-no-link)
  target_compile_options(snug_import PRIVATE -fsanitize=fuzzer-no-link)
  foreach(parser cli/values.cpp models/decoder_config.cpp planner/budget.cpp runtime/exec/tuning_cache.cpp)
    set_property(SOURCE ${PROJECT_SOURCE_DIR}/${parser} TARGET_DIRECTORY snug_planner snug_command
                 APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  endforeach()
endif()
