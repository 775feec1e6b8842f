# Joins the files in `folder` into one string literal, which `target` includes as <name>. They are source for NVRTC,
# which has no headers, so they come in the order in which they would include each other.
function(snug_embed_sources target name folder)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  set(text "")
  foreach(file ${ARGN})
    file(READ ${PROJECT_SOURCE_DIR}/${file} part)
    string(APPEND text "${part}")
  endforeach()
  string(REGEX REPLACE "#(include|pragma once)[^\n]*" "" text "${text}")
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/${name} CONTENT "R\"source(@text@)source\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()
