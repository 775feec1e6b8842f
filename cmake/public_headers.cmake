# The include paths that programs may use.
set(SNUG_PUBLIC_HEADERS snug.h ops/dense.h models/segmentation.h)

# They are installed with the parts that snug.h names, and with nothing else.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS snug.h)
file(STRINGS snug.h parts REGEX "^#include")
list(TRANSFORM parts REPLACE "^#include \"snug/(.*)\"$" "\\1")
set(SNUG_INSTALLED_HEADERS ${SNUG_PUBLIC_HEADERS} ${parts})
list(REMOVE_DUPLICATES SNUG_INSTALLED_HEADERS)

set(root ${PROJECT_BINARY_DIR}/include/public)
foreach(header ${SNUG_INSTALLED_HEADERS})
  get_filename_component(folder ${header} DIRECTORY)
  file(MAKE_DIRECTORY ${root}/snug/${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${root}/snug/${header} SYMBOLIC)
endforeach()

add_library(snug_public_headers INTERFACE)
target_include_directories(snug_public_headers INTERFACE ${root})
