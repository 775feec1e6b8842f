#include <webp/demux.h>

#include "snug/runtime/fail.h"
#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/pages.h"

namespace snug::images {
namespace {

class WebpDecoder final : public Decoder {
 public:
  explicit WebpDecoder(const InputFile& file) : file_(file), contents_(make_pages(file.size())) {
    const WebPData data{contents_.get(), static_cast<size_t>(file.size())};
    file.read(0, std::as_writable_bytes(std::span(contents_.get(), data.size)));
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> parts(WebPDemuxPartial(&data, &state), WebPDemuxDelete);
    if (state != WEBP_DEMUX_DONE && state != WEBP_DEMUX_PARSE_ERROR) reject("'{}' is cut off", file.name());
    check(parts && WebPDemuxGetFrame(parts.get(), 1, &frame_));
    header_.size = {WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_HEIGHT),
                    WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_WIDTH)};
    check_size(file, header_.size);
    if (WebPChunkIterator exif; WebPDemuxGetChunk(parts.get(), "EXIF", 1, &exif))
      header_.orientation = exif_orientation({exif.chunk.bytes, exif.chunk.size});
    WebPBitstreamFeatures features;
    check(WebPGetFeatures(frame_.fragment.bytes, frame_.fragment.size, &features) == VP8_STATUS_OK);
    constexpr int kLossless = 2;
    header_.lossy = features.format != kLossless;
    header_.alpha = true;  // what an animation's first frame leaves uncovered is transparent

    // libwebp holds all the pixels of a lossless picture, and a lossy one's alpha is such a picture.
    const int64_t pixels = header_.size.height * header_.size.width;
    header_.memory = {256 * header_.size.width, file.size() + 4 * pixels};
    if (!header_.lossy || features.has_alpha) {
      header_.memory.add_block(4 * pixels);
      header_.memory.add_block(pixels);
    }
  }

  void decode(int /*reduction*/, Region region, const TakeRow& take) override {
    const int64_t stride = 4 * header_.size.width;
    const int64_t bytes = stride * header_.size.height;
    const Pages canvas = make_pages(bytes);
    const int64_t start = frame_.y_offset * stride + int64_t{4} * frame_.x_offset;
    check(start < bytes && WebPDecodeRGBAInto(frame_.fragment.bytes, frame_.fragment.size, canvas.get() + start,
                                              bytes - start, static_cast<int>(stride)));
    for (int64_t y = region.top; y < region.bottom; ++y) take(canvas.get() + y * stride + 4 * region.left);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) reject("cannot decode the WebP file '{}': it is damaged", file_.name());
  }

  const InputFile& file_;
  Pages contents_;
  WebPIterator frame_{};  // points into the contents
};

}  // namespace

std::unique_ptr<Decoder> open_webp(ByteStream& stream) { return std::make_unique<WebpDecoder>(stream.file()); }

}  // namespace snug::images
