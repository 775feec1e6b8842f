# A package goes to other processors than its builder's. So with SNUG_NATIVE, cpack first builds the CPU kernels again
# without it, and packs a library and a command that hold those.
add_library(snug_portable_library STATIC EXCLUDE_FROM_ALL)
get_target_property(parts snug_library LINK_LIBRARIES)
foreach(part ${parts})
  if(part MATCHES "snug_[a-z]+_kernels")
    set(native ${CMAKE_MATCH_0})
    set(part ${native}_portable)
    add_library(${part} OBJECT EXCLUDE_FROM_ALL)
    foreach(property SOURCES INCLUDE_DIRECTORIES LINK_LIBRARIES COMPILE_DEFINITIONS COMPILE_OPTIONS
                     POSITION_INDEPENDENT_CODE UNITY_BUILD UNITY_BUILD_MODE)
      get_property(value TARGET ${native} PROPERTY ${property})
      list(REMOVE_ITEM value -march=native)
      set_property(TARGET ${part} PROPERTY ${property} ${value})
    endforeach()
    get_property(value TARGET ${native} PROPERTY INTERFACE_LINK_LIBRARIES)
    set_target_properties(${part} PROPERTIES INTERFACE_LINK_LIBRARIES "${value}" EXPORT_COMPILE_COMMANDS OFF)
  endif()
  target_link_libraries(snug_portable_library PRIVATE ${part})
endforeach()

add_executable(snug_portable EXCLUDE_FROM_ALL cli/main.cpp)
target_link_libraries(snug_portable PRIVATE snug_portable_library snug_public_headers)
target_link_options(snug_portable PRIVATE -s)
snug_allow_includes(snug_portable cli runtime ops planner models import train)
set_target_properties(snug_portable PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON
                      EXPORT_COMPILE_COMMANDS OFF)

set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_BINARY_DIR}/pack_portable.cmake)
file(GENERATE OUTPUT ${CPACK_PRE_BUILD_SCRIPTS} CONTENT "
execute_process(COMMAND \"${CMAKE_COMMAND}\" --build \"${CMAKE_BINARY_DIR}\" --target snug_portable
                COMMAND_ERROR_IS_FATAL ANY)
set(staged \"\${CPACK_TEMPORARY_DIRECTORY}/\${CPACK_PACKAGING_INSTALL_PREFIX}\")
file(COPY_FILE \"$<TARGET_FILE:snug_portable>\" \"\${staged}/${CMAKE_INSTALL_BINDIR}/$<TARGET_FILE_NAME:snug_cli>\")
file(COPY_FILE \"$<TARGET_FILE:snug_portable_library>\"
     \"\${staged}/${CMAKE_INSTALL_LIBDIR}/$<TARGET_FILE_NAME:snug_library>\")
")
