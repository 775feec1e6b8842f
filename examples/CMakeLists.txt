# Examples see the public headers alone, as a user's program does.
foreach(example dry_run fine_tune own_command train_resnet50)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE snug::snug)
endforeach()
