# `cmake --install`, the package that `find_package(snug)` reads, and CPack's archives.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The archive holds every layer's objects, so an installed snug::snug needs only what those call.
set(needs fmt::fmt ${SNUG_PICTURE_LIBRARIES} ZLIB::ZLIB Threads::Threads OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
if(SNUG_WITH_CUDA)
  list(APPEND needs snug::cuda)
endif()
foreach(library ${needs})
  target_link_libraries(snug_library INTERFACE $<INSTALL_INTERFACE:$<LINK_ONLY:${library}>>)
endforeach()

set_target_properties(snug_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS snug_cli)
install(TARGETS snug_library EXPORT snug_targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(header ${SNUG_INSTALLED_HEADERS})
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/snug/${folder})
endforeach()
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/snug)
configure_file(cmake/snugConfig.cmake.in package/snugConfig.cmake @ONLY)
write_basic_package_version_file(package/snugConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT snug_targets NAMESPACE snug:: FILE snugTargets.cmake DESTINATION ${package_dir})
install(FILES cmake/pictures.cmake DESTINATION ${package_dir})
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The snug authors")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
# CUDA and cuDNN come in too many ways for a dependency to name them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "g++, libfmt-dev, zlib1g-dev, pkg-config, libjpeg-dev, libpng-dev, libwebp-dev, \
libtiff-dev, libgif-dev, libexif-dev, libutf8proc-dev, libzip-dev, libgraphicsmagick-q16-3 | libgraphicsmagick-q16-3t64")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(SNUG_NATIVE)
  include(cmake/portable.cmake)
endif()
include(CPack)
