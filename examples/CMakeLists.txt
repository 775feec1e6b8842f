# Examples see the public headers alone, as a user's program does.
foreach(example dry_run train_resnet50)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE snug::snug)
endforeach()
