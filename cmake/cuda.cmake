# Sets SNUG_WITH_CUDA and defines snug_cuda_libraries. Nothing here links libcuda, so the result starts without a driver.
set(SNUG_WITH_CUDA OFF)
add_library(snug_cuda_libraries INTERFACE)

if(SNUG_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(SNUG_CUDA AND CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn_version.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
endif()
if(SNUG_CUDA AND CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR)
  file(STRINGS ${CUDNN_INCLUDE_DIR}/cudnn_version.h cudnn_major REGEX "define CUDNN_MAJOR ")
  string(REGEX MATCH "[0-9]+" cudnn_major "${cudnn_major}")
  if(cudnn_major LESS 9)
    message(WARNING "snug: cuDNN ${cudnn_major} in ${CUDNN_INCLUDE_DIR} is too old, so this build is for the CPU alone. "
                    "Install cuDNN 9, or set CUDNN_INCLUDE_DIR and CUDNN_LIBRARY.")
    unset(CUDNN_INCLUDE_DIR CACHE)
    return()
  endif()
  # By its versioned name, as libcudnn.so may be another version's.
  find_library(CUDNN_LIBRARY libcudnn.so.${cudnn_major} HINTS ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
endif()
if(NOT (SNUG_CUDA AND CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY))
  message(STATUS "snug: building for the CPU alone (the GPU path needs SNUG_CUDA, CUDA 12 or later, and cuDNN 9)")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  # One architecture keeps the build short: the first card's, or Hopper's when there is no card.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capability ERROR_QUIET)
  if(capability MATCHES "^([0-9]+)\\.([0-9])")
    set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  else()
    set(CMAKE_CUDA_ARCHITECTURES 90)
  endif()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake learns this in 3.25.2
set(CMAKE_CUDA_STANDARD 20)
set(SNUG_WITH_CUDA ON)

target_compile_definitions(snug_cuda_libraries INTERFACE SNUG_WITH_CUDA)
target_include_directories(snug_cuda_libraries SYSTEM INTERFACE ${CUDNN_INCLUDE_DIR})
target_link_libraries(snug_cuda_libraries INTERFACE CUDA::cudart_static ${CUDNN_LIBRARY} ${CMAKE_DL_LIBS})
# cuBLASLt and NVRTC are opened on first use, from here.
target_link_options(snug_cuda_libraries INTERFACE "LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR}")
