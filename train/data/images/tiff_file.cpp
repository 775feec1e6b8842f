#include "snug/train/data/images/tiff_file.h"

#include <algorithm>
#include <array>

#include "snug/runtime/fail.h"

namespace snug::images {

TiffFile::TiffFile(const InputFile& file) : file_(file) {
  const auto close = [](thandle_t) { return 0; };
  const auto size = [](thandle_t self) -> toff_t { return static_cast<TiffFile*>(self)->file_.size(); };
#if TIFFLIB_VERSION >= 20221213
  const auto note = [](TIFF*, void* error, const char*, const char* format, va_list values) {
    std::array<char, 256> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    if (error) *static_cast<std::string*>(error) = text.data();
    return 1;
  };
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note, &error_);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), note, nullptr);
  tiff_.reset(TIFFClientOpenExt("TIFF", "r", this, read, read, seek, close, size, nullptr, nullptr, options.get()));
#else  // before libtiff 4.5 the handlers are the whole process's
  TIFFSetErrorHandler(nullptr);
  TIFFSetWarningHandler(nullptr);
  tiff_.reset(TIFFClientOpen("TIFF", "r", this, read, read, seek, close, size, nullptr, nullptr));
#endif
  check(tiff_ != nullptr);
  ran_out_ = false;  // a lost tag does no harm
  const uint32_t blocks = TIFFIsTiled(get()) ? TIFFNumberOfTiles(get()) : TIFFNumberOfStrips(get());
  for (uint32_t block = 0; block < blocks; ++block) {
    const uint64_t bytes = TIFFGetStrileByteCount(get(), block);
    ran_out_ = bytes > size(this) || TIFFGetStrileOffset(get(), block) > size(this) - bytes;
    check(!ran_out_ && bytes > 0);
  }
}

void TiffFile::check(bool succeeded) const {
  if (succeeded) return;
  if (ran_out_) reject("'{}' is cut off", file_.name());
  reject("cannot decode the TIFF file '{}': {}", file_.name(), error_);
}

tmsize_t TiffFile::read(thandle_t self, void* target, tmsize_t wanted) {
  auto& file = *static_cast<TiffFile*>(self);
  const toff_t start = std::min<toff_t>(file.position_, file.file_.size());
  const size_t count = std::min<toff_t>(wanted, file.file_.size() - start);
  file.file_.read(static_cast<Bytes>(start), {static_cast<std::byte*>(target), count});
  file.position_ += count;
  file.ran_out_ |= count < static_cast<size_t>(wanted);
  return static_cast<tmsize_t>(count);
}

toff_t TiffFile::seek(thandle_t self, toff_t offset, int origin) {
  auto& file = *static_cast<TiffFile*>(self);
  file.position_ = offset + (origin == SEEK_CUR ? file.position_ : origin == SEEK_END ? file.file_.size() : 0);
  return file.position_;
}

}  // namespace snug::images
