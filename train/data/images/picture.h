#pragma once

#include "snug/train/data/images/decoding_memory.h"
#include "snug/train/data/images/view.h"
#include "snug/train/files/input_file.h"

namespace snug::images {

/// Decodes a file, whatever its name, onto the canvas. Throws an InputError that names it if that cannot be done.
Frame draw_picture(const InputFile& file, const Canvas& canvas, Transform transform, uint64_t key);

struct PictureInfo {
  Frame frame;
  DecodingMemory memory;  // the most that drawing it takes
  int bits = 8;           // of a sample
};
/// Reads only the header, unless the file looks cut off. Throws as drawing does.
PictureInfo inspect_picture(const InputFile& file);

/// Whether its levels are finer than a byte's, yet all so dark that few of a byte's would be left.
bool is_lost_in_bytes(const InputFile& file);

}  // namespace snug::images
