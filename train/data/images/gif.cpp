#include <gif_lib.h>

#include "snug/runtime/fail.h"
#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/pages.h"

namespace snug::images {
namespace {

class GifDecoder final : public Decoder {
 public:
  explicit GifDecoder(ByteStream& stream) : stream_(stream) {
    int error = 0;
    gif_.reset(DGifOpen(this, read, &error));
    if (!gif_) refuse(error);
    header_.size = {gif_->SHeight, gif_->SWidth};
    check_size(stream.file(), header_.size);
    const int transparent = find_frame();
    const GifImageDesc& frame = gif_->Image;
    check_size(stream.file(), {frame.Height, frame.Width});
    const ColorMapObject* colours = frame.ColorMap ? frame.ColorMap : gif_->SColorMap;
    if (!colours) refuse(D_GIF_ERR_NO_COLOR_MAP);

    header_.bits = 16;
    header_.arbitrary_indices = true;
    header_.palette.assign(kWhite, {0, 0, 0, 255});
    header_.palette.push_back({255, 255, 255, 255});
    for (int i = 0; i < colours->ColorCount; ++i)
      header_.palette[i] = {colours->Colors[i].Red, colours->Colors[i].Green, colours->Colors[i].Blue, 255};
    if (transparent != NO_TRANSPARENT_COLOR) {
      header_.palette[transparent][3] = 0;
      beside_frame_ = transparent;
    } else if (!frame.ColorMap && gif_->SBackGroundColor < colours->ColorCount) {
      beside_frame_ = gif_->SBackGroundColor;
    }
    header_.memory = {2 * header_.size.width, Bytes{frame.Height} * frame.Width};
  }

  bool ends_well() const override { return stream_.ends_with({"\0;", 2}); }

  void decode(int /*reduction*/, Region region, const TakeRow& take) override {
    const Pages indices = read_frame();
    const GifImageDesc& frame = gif_->Image;
    std::vector<uint16_t> row(header_.size.width);
    const int64_t shown = std::min<int64_t>(frame.Width, header_.size.width - frame.Left);
    for (int64_t y = region.top; y < region.bottom; ++y) {
      std::ranges::fill(row, beside_frame_);
      if (y >= frame.Top && y < frame.Top + frame.Height && shown > 0)
        std::copy_n(indices.get() + (y - frame.Top) * frame.Width, shown, &row[frame.Left]);
      take(reinterpret_cast<uint8_t*>(&row[region.left]));
    }
  }

 private:
  static constexpr int kWhite = 256;  // an index past any of the file's

  static int read(GifFileType* gif, GifByteType* target, int wanted) {
    auto& self = *static_cast<GifDecoder*>(gif->UserData);
    const auto count = static_cast<int>(self.stream_.read({target, static_cast<size_t>(wanted)}));
    self.ran_out_ |= count < wanted;
    return count;
  }

  [[noreturn]] void refuse(int error) const {
    if (ran_out_) reject("'{}' is cut off", stream_.file().name());
    const char* text = GifErrorString(error);
    reject("cannot decode the GIF file '{}': {}", stream_.file().name(), text ? text : "it is damaged");
  }
  void check(int status) const {
    if (status != GIF_OK) refuse(gif_->Error);
  }

  // Reads up to the first frame's pixels, and returns its transparent index.
  int find_frame() {
    GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    for (check(DGifGetRecordType(gif_.get(), &record)); record == EXTENSION_RECORD_TYPE;
         check(DGifGetRecordType(gif_.get(), &record))) {
      int kind = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(gif_.get(), &kind, &block));
      if (block && kind == GRAPHICS_EXT_FUNC_CODE) DGifExtensionToGCB(block[0], block + 1, &control);
      while (block) check(DGifGetExtensionNext(gif_.get(), &block));
    }
    if (record != IMAGE_DESC_RECORD_TYPE) refuse(D_GIF_ERR_NO_IMAG_DSCR);
    check(DGifGetImageDesc(gif_.get()));
    return control.TransparentColor;
  }

  Pages read_frame() {
    using Passes = std::vector<std::pair<int, int>>;  // the first row of each, and its step
    const GifImageDesc& frame = gif_->Image;
    Pages indices = make_pages(header_.memory.returned);
    for (const auto& [first, step] : frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int64_t y = first; y < frame.Height; y += step)
        check(DGifGetLine(gif_.get(), indices.get() + y * frame.Width, frame.Width));
    }
    return indices;
  }

  ByteStream& stream_;
  bool ran_out_ = false;
  uint16_t beside_frame_ = kWhite;
  std::unique_ptr<GifFileType, void (*)(GifFileType*)> gif_{nullptr,
                                                            [](GifFileType* gif) { DGifCloseFile(gif, nullptr); }};
};

}  // namespace

std::unique_ptr<Decoder> open_gif(ByteStream& stream) { return std::make_unique<GifDecoder>(stream); }

}  // namespace snug::images
