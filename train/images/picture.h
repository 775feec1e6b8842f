#pragma once

#include "snug/train/images/view.h"
#include "snug/train/input_file.h"

namespace snug::images {

/// Whether a file is meant as a picture, by its extension or else by its first bytes. It need not be one that decodes.
bool is_picture(const std::filesystem::path& path);

/// Decodes a file, whatever its name, onto the canvas. Throws an InputError that names it if that cannot be done.
void draw_picture(const InputFile& file, const Canvas& canvas, Transform transform, uint64_t key);

/// The most memory that drawing it takes, from its header. Throws as drawing does.
Bytes drawing_bytes(const InputFile& file);

}  // namespace snug::images
