# Examples see the public headers alone, as a user's program does.
foreach(example contrastive diffusion distill dry_run fine_tune fusion own_command train_resnet50)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE snug::snug)
endforeach()

add_executable(consumer consumer/main.cpp)
target_link_libraries(consumer PRIVATE snug::snug)

add_executable(custom_op custom_op/main.cpp)
target_link_libraries(custom_op PRIVATE snug::snug)
if(SNUG_WITH_CUDA)
  target_sources(custom_op PRIVATE custom_op/squareplus.cu)
  target_compile_definitions(custom_op PRIVATE HAS_CUDA_KERNEL)
endif()
