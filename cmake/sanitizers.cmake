# Instruments the whole build with the sanitizers in SNUG_SANITIZE. scripts/sanitize and scripts/fuzz use it.
if(NOT SNUG_SANITIZE)
  return()
endif()

# Optimising takes two thirds of the build. The few tests of the thread sanitizer need it only in the kernels.
if(SNUG_SANITIZE STREQUAL thread)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1 -DNDEBUG")
else()
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
endif()
# The standard library's own checks see an index that passes a vector's size but not its capacity.
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${SNUG_SANITIZE};-fno-sanitize-recover=all>")
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/unsanitized.txt>)
# Instrumented loops cannot be vectorised, and clang would say so of each.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed>)
add_link_options(-fsanitize=${SNUG_SANITIZE})
