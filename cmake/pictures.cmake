# The libraries that read pictures, their names and archives. An installed snug includes this file too.
find_package(GIF REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(snug_pictures REQUIRED QUIET IMPORTED_TARGET GLOBAL libwebpdemux libwebp libexif libutf8proc)
set(SNUG_PICTURE_LIBRARIES GIF::GIF JPEG::JPEG PNG::PNG TIFF::TIFF PkgConfig::snug_pictures)
pkg_check_modules(snug_zip REQUIRED QUIET IMPORTED_TARGET GLOBAL libzip)
