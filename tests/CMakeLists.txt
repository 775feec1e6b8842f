find_package(GTest REQUIRED)

function(snug_add_test_target target)
  target_link_libraries(${target} PRIVATE snug::snug snug_options GTest::gtest)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/snug_cli)
endfunction()

file(GLOB support CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} support/*.cpp)
add_library(snug_test_support OBJECT ${support})
snug_add_test_target(snug_test_support)
target_compile_options(snug_test_support PRIVATE -O0)
snug_unite(snug_test_support)
# Its ops on plain arrays would hide snug's from the other files.
set_source_files_properties(support/random_layouts.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     runtime/*.cpp ops/*.cpp planner/*.cpp train/*.cpp)
list(FILTER sources EXCLUDE REGEX "^planner/search/")
if(NOT SNUG_WITH_CUDA)
  list(FILTER sources EXCLUDE REGEX "/cuda/")
endif()
if(SNUG_SANITIZE STREQUAL thread)
  list(FILTER sources INCLUDE REGEX "^train/(loader|images|state)_test")  # those that run the loader's threads
endif()
add_executable(snug_tests ${sources})
snug_add_test_target(snug_tests)
target_link_libraries(snug_tests PRIVATE snug_test_support GTest::gtest_main PNG::PNG)
if(train/failing_disk_test.cpp IN_LIST sources)
  target_link_options(snug_tests PRIVATE LINKER:--wrap=write,--wrap=rename,--wrap=fsync)
endif()
set(SNUG_SHARED_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH "Holds outside benchmark files; tests skip without them")
target_compile_definitions(snug_tests PRIVATE SNUG_SHARED_DIR="${SNUG_SHARED_DIR}"
                           SNUG_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
# Tests spend their time in the library, and GoogleTest's macros are slow to optimise.
target_compile_options(snug_tests PRIVATE -O0)
# The linker keeps the first copy of a template's code, which should be the library's optimised one.
target_link_options(snug_tests PRIVATE LINKER:--whole-archive,$<TARGET_FILE:snug_library>,--no-whole-archive)
snug_unite(snug_tests)

# These search exhaustively themselves, and so are optimised.
file(GLOB searches CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} planner/search/*.cpp)
add_library(snug_search_tests OBJECT ${searches})
snug_add_test_target(snug_search_tests)
target_compile_definitions(snug_search_tests PRIVATE SNUG_SHARED_DIR="${SNUG_SHARED_DIR}")
target_compile_options(snug_search_tests PRIVATE -O1)
snug_unite(snug_search_tests)
if(NOT SNUG_SANITIZE STREQUAL thread)
  target_link_libraries(snug_tests PRIVATE snug_search_tests)
endif()

include(GoogleTest)
gtest_discover_tests(snug_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     PROPERTIES ENVIRONMENT SNUG_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

# The emulator checks bounds itself, and its jumps between stacks would mislead a sanitizer.
if(NOT SNUG_SANITIZE)
  add_executable(snug_emulated_tests emulated/attention_test.cpp emulated/convolution_test.cpp emulated/hopper.cpp
                 emulated/product_test.cpp emulated/thread_block.cpp)
  snug_add_test_target(snug_emulated_tests)
  target_link_libraries(snug_emulated_tests PRIVATE snug_test_support GTest::gtest_main)
  gtest_discover_tests(snug_emulated_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endif()

foreach(program dump_losses dump_op_cases run_optimizer)
  add_executable(${program} reference/${program}.cpp)
  snug_add_test_target(${program})
  target_link_libraries(${program} PRIVATE snug_test_support)
endforeach()

# tests/cli/test_ranks.py starts these.
add_executable(snug_rank_tests ranks/ranks_test.cpp)
snug_add_test_target(snug_rank_tests)
target_link_libraries(snug_rank_tests PRIVATE snug_test_support)
target_compile_options(snug_rank_tests PRIVATE -O0)
if(SNUG_WITH_MPI)
  add_executable(own_mpi ranks/own_mpi.cpp)
  target_link_libraries(own_mpi PRIVATE snug::snug MPI::MPI_CXX)
endif()

foreach(program dump_gradients dump_hidden_states dump_images dump_imported dump_masks)
  add_executable(${program} reference/${program}.cpp)
  snug_add_test_target(${program})
endforeach()

add_subdirectory(fuzz)
