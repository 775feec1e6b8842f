#pragma once

#include "snug/train/data/images/view.h"
#include "snug/train/files/input_file.h"

namespace snug::images {

/// Whether a file is meant as a picture, by its extension or else by its first bytes. It need not be one that decodes.
bool is_picture(const std::filesystem::path& path);

/// Decodes a file, whatever its name, onto the canvas. Throws an InputError that names it if that cannot be done.
Frame draw_picture(const InputFile& file, const Canvas& canvas, Transform transform, uint64_t key);

struct PictureInfo {
  Frame frame;
  Bytes drawing_bytes = 0;  // the most memory that drawing it takes
};
/// Reads only the header. Throws as drawing does.
PictureInfo inspect_picture(const InputFile& file);

}  // namespace snug::images
