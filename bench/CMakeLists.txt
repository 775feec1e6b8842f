find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_bench.cpp)
add_executable(snug_bench ${sources})
target_link_libraries(snug_bench PRIVATE benchmark::benchmark_main)
add_executable(schedule_graph schedule_graph.cpp)
add_executable(pack_buffers pack_buffers.cpp)
add_executable(load_images load_images.cpp)

foreach(target snug_bench schedule_graph pack_buffers load_images)
  target_link_libraries(${target} PRIVATE snug::snug snug_options)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/snug_cli)
endforeach()
