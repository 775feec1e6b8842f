#pragma once

#include <tiffio.h>

#include "snug/train/files/input_file.h"

namespace snug::images {

/// libtiff's handle for a file, whose errors become InputErrors and are never printed.
class TiffFile {
 public:
  explicit TiffFile(const InputFile& file);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  TIFF* get() const { return tiff_.get(); }
  /// A tag's value or its default, and else 0.
  template <typename T>
  T field(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(get(), tag, &value);
    return value;
  }
  /// Throws what libtiff last reported, unless its call succeeded.
  void check(bool succeeded) const;

 private:
  static tmsize_t read(thandle_t self, void* target, tmsize_t wanted);
  static toff_t seek(thandle_t self, toff_t offset, int origin);

  const InputFile& file_;
  toff_t position_ = 0;
  bool ran_out_ = false;
  std::string error_ = "it is damaged";
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace snug::images
