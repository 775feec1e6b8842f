"""snug's decoding and resizing against PIL and torchvision. Differences are in levels from 0 to 255."""

import io
import struct
import subprocess
import zlib

import numpy as np
import pytest
import skimage.data
import tifffile
import torch
from PIL import Image, ImageOps
from torchvision import transforms

PHOTO = Image.fromarray(skimage.data.chelsea())  # 451x300
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture
def load(snug):
    """Gives [samples,height,width,3] for the files' contents, or the text of the error."""

    def load(files, size=(56, 56), augment="none", resize="crop", epochs=1):
        folder = snug.folder / f"set {len(list(snug.folder.iterdir()))}"
        (folder / "猫").mkdir(parents=True)
        for number, contents in enumerate(files):
            (folder / "猫" / f"{number:03}.JPEG").write_bytes(contents)
        command = [snug.build / "tests" / "dump_images", folder, *size, augment, resize, epochs]
        done = subprocess.run([str(word) for word in command], capture_output=True, timeout=60)
        if done.returncode == 2:
            return done.stderr.decode()
        assert done.returncode == 0, done.stderr
        values = np.frombuffer(done.stdout, np.float32).reshape(-1, 3, *size).transpose(0, 2, 3, 1)
        return 255 * (values * DEVIATION + MEAN)

    return load


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def shown(contents):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def prepared(image, size=56):
    return np.asarray(transforms.CenterCrop(size)(transforms.Resize(size * 256 // 224)(image)))


def assert_close(actual, expected, most=1.01, mean=0.05):
    """By default only a level that lies halfway between two may round the other way."""
    assert not isinstance(actual, str), actual
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        difference = np.abs(ours - np.asarray(theirs))
        assert difference.max() <= most and difference.mean() <= mean, (number, difference.max(), difference.mean())


def png(pixels, colour_type, interlaced=False, size=None):
    """PIL writes neither 16-bit colour nor interlacing."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    passes = [pixels[y::down, x::across] for y, x, down, across in (adam7 if interlaced else [(0, 0, 1, 1)])]
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for part in passes for row in part))
    header = struct.pack(">IIBBBBB", *(size or pixels.shape[1::-1]), 8 * pixels.itemsize, colour_type, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def test_each_kind_of_file_gives_what_a_viewer_shows(load):
    faded = PHOTO.copy()
    faded.putalpha(Image.linear_gradient("L").resize(PHOTO.size))
    cmyk = Image.merge("CMYK", [*PHOTO.convert("CMYK").split()[:3], faded.split()[3]])
    adobe = encode(cmyk, "JPEG")
    transform = adobe.index(b"Adobe") + 11
    files = [encode(PHOTO, "JPEG", subsampling=kind, progressive=way) for kind in range(3) for way in (False, True)]
    files += [encode(PHOTO.convert("L"), "JPEG"), encode(PHOTO, "JPEG", keep_rgb=True, restart_marker_rows=1), adobe]
    files += [adobe[:transform] + b"\2" + adobe[transform + 1 :]]  # YCCK
    files += [encode(faded.convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    files += [encode(PHOTO.quantize(16), kind, transparency=3) for kind in ("PNG", "GIF")]
    files += [encode(PHOTO.convert(mode), "BMP") for mode in ("1", "P", "RGB")]
    files += [png(np.asarray(faded), 6, interlaced=True)]
    files += [encode(image, "WEBP", lossless=way) for image in (PHOTO, faded) for way in (False, True)]
    files += [encode(PHOTO, kind, save_all=True, append_images=[PHOTO.rotate(9)]) for kind in ("WEBP", "TIFF")]
    files += [encode(faded.convert(mode), "TIFF") for mode in ("1", "L", "LA", "P", "RGBA", "CMYK")]
    files += [encode(PHOTO, "TIFF", compression=way) for way in ("tiff_lzw", "tiff_deflate", "packbits", "jpeg")]
    files += [encode(PHOTO.convert("1"), "TIFF", compression="group4")]
    assert_close(load(files, (112, 112)), [prepared(shown(file), 112) for file in files], most=1.6)

    # PIL clips 16-bit grey, and takes every CMYK file for Adobe's.
    grey = PHOTO.convert("L")
    plain = encode(Image.eval(cmyk, lambda ink: 255 - ink), "JPEG", quality=100).replace(b"Adobe", b"Other")
    files = [png((np.asarray(image, np.uint16) * 257).astype(">u2"), kind) for image, kind in ((grey, 0), (PHOTO, 2))]
    expected = [prepared(image.convert("RGB"), 112) for image in (grey, PHOTO, cmyk)]
    assert_close(load([*files, plain], (112, 112)), expected, most=2)


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def test_the_same_pixels_stored_otherwise_give_the_same_floats(load):
    small = PHOTO.resize((60, 40))
    rgb, grey = np.asarray(small), np.asarray(small.convert("L"))
    deep = rgb.astype(np.uint16) * 257
    bmp = encode(small, "BMP")
    spare_palette = bmp[:10] + struct.pack("<I", 62) + bmp[14:46] + struct.pack("<II", 2, 0) + bytes(8) + bmp[54:]
    files = [encode(small, "PNG"), png(deep.astype(">u2"), 2), encode(small, "WEBP", lossless=True), bmp, spare_palette]
    files += [encode(Image.merge("RGBA", [*small.split(), Image.new("L", small.size)]), "BMP")]
    files += [tiff(deep, byteorder=order, tile=(16, 32), compression="zlib", predictor=True) for order in "<>"]
    files += [tiff(rgb.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", rowsperstrip=7, bigtiff=True)]
    files += [tiff(np.dstack([rgb, grey]), photometric="rgb", extrasamples=["unspecified"])]
    greys = [png(grey, 0), tiff(255 - grey, photometric="miniswhite"), encode(small.convert("L"), "GIF")]
    for first, *others in (load(files), load(greys)):
        assert_close(others, [first] * len(others), most=0)


def test_levels_finer_than_a_bytes_are_kept(load):
    levels = np.random.default_rng(0).integers(0, 4096, (6, 8)).astype(np.uint16)
    bits = np.unpackbits(levels.astype(">u2").view(np.uint8).reshape(-1, 2), axis=1)[:, 4:]
    packed = tiff(np.packbits(bits).reshape(6, 12))
    for tag, old, new in ((256, 12, 8), (258, 8, 12)):  # the width and the depth
        entry = tifffile.TiffFile(io.BytesIO(packed)).pages[0].tags[tag]
        assert entry.value == old
        packed = packed[: entry.valueoffset] + bytes([new]) + packed[entry.valueoffset + 1 :]
    expected = [np.dstack([levels * 255.0 / white] * 3) for white in (65535, 65535, 4095)]
    assert_close(
        load([png(levels.astype(">u2"), 0), tiff(levels), packed], (6, 8), resize="whole"), expected, most=1e-3
    )


def test_a_bmp_of_16_bits_reaches_white(load):
    file = b"BM" + struct.pack("<IIIIiiHH", 58, 0, 54, 40, 2, 1, 1, 16) + bytes(24) + struct.pack("<HH", 0x7FFF, 0x4001)
    assert_close(load([file], (1, 2), resize="whole"), [[[[255, 255, 255], [132, 0, 8]]]], most=1e-3)


def test_a_gifs_background_lies_beside_its_frame(load):
    frame = Image.new("P", (4, 6), 0)
    frame.putpalette([0, 200, 0, 255, 0, 0])
    file = encode(frame, "GIF", background=1, optimize=False)
    (pixels,) = load([file[:6] + b"\x08" + file[7:]], (6, 8), resize="whole")
    np.testing.assert_allclose(pixels[0], [[0, 200, 0]] * 4 + [[255, 0, 0]] * 4, atol=1e-3)


@pytest.mark.parametrize("size", [1, 21, 224])
def test_any_shape_is_resized_and_cropped_as_torchvision_does(load, size):
    images = [PHOTO.resize(shape) for shape in [(1, 1), (2, 39), (28, 28), (256, 341), (259, 256), (640, 257)]]
    files = [encode(image, "PNG", compress_level=0) for image in images]
    assert_close(load(files, (size, size)), [prepared(image, size) for image in images], mean=1)
    whole = [image.resize((50, size), Image.BILINEAR) for image in images]
    assert_close(load(files, (size, 50), resize="whole"), whole, mean=1)


def test_each_exif_orientation_is_turned_upright(load):
    files = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x10F], exif[0x112] = "maker", orientation
        files += [encode(PHOTO.resize((153, 100)), kind, exif=exif) for kind in ("JPEG", "PNG", "WEBP")]
        files += [encode(PHOTO.resize((153, 100)).convert(mode), "TIFF", exif=exif) for mode in ("RGB", "CMYK")]
    # A picture on its side is resized before it is turned, so the two passes round in the other order.
    assert_close(load(files), [prepared(shown(file)) for file in files], mean=0.3)
    whole = [shown(file).resize((70, 40), Image.BILINEAR) for file in files]
    assert_close(load(files, (40, 70), resize="whole"), whole, mean=0.3)


def test_a_large_jpeg_at_reduced_scale_stays_close(load):
    photo = Image.fromarray(skimage.data.astronaut())
    mosaic = Image.fromarray(np.tile(np.asarray(photo), (3, 3, 1))[:1201, :1531])
    exif = Image.Exif()
    exif[0x112] = 7
    files = [encode(image, "JPEG", quality=90) for image in (PHOTO, photo, photo.resize((1203, 1597)), mosaic)]
    files.append(encode(mosaic, "JPEG", progressive=True, subsampling=1, exif=exif))
    assert_close(load(files), [prepared(shown(file)) for file in files], most=16, mean=1.3)


@pytest.mark.parametrize("sampling", [0x42, 0x24])
def test_a_large_jpeg_with_rare_sampling_is_not_garbled(load, sampling):
    # PIL writes no such file. But RGB channels share their code tables, so another header makes another valid picture.
    noise = np.random.default_rng(0).integers(100, 156, (320, 480, 3), np.uint8)
    file = bytearray(encode(Image.fromarray(noise), "JPEG", keep_rgb=True))
    file[file.index(b"\xff\xc0") + 11] = sampling
    assert_close(*(load([part], (32, 32), "crop", epochs=5) for part in (file, encode(shown(file), "PNG"))))


def test_random_crops_are_spread_as_torchvisions_are(load):
    # Red counts columns and green rows, so a crop tells where it was taken.
    x, y = np.meshgrid(np.arange(200), np.arange(150))
    image = Image.fromarray(np.dstack([x, y, x]).astype(np.uint8))
    crops = load([encode(image, "PNG")] * 40, (8, 8), "crop", epochs=50)
    torch.manual_seed(0)
    augment = transforms.Compose([transforms.RandomResizedCrop(8), transforms.RandomHorizontalFlip()])
    expected = np.stack([augment(image) for _ in crops]).astype(float)

    def quantiles(pixels):
        left, right, top, bottom = pixels[:, 0, 0, 0], pixels[:, 0, -1, 0], pixels[:, 0, 0, 1], pixels[:, -1, 0, 1]
        facts = [left + right, top + bottom, abs(right - left), bottom - top, abs(right - left) - (bottom - top)]
        return np.quantile(facts, [0.1, 0.3, 0.5, 0.7, 0.9], axis=1)

    np.testing.assert_allclose(quantiles(crops), quantiles(expected), atol=7)
    assert 0.45 < np.mean(crops[:, 0, 0, 0] > crops[:, 0, -1, 0]) < 0.55

    # The default takes the same crops, and mirrors none.
    zoomed = load([encode(image, "PNG")] * 40, (8, 8), "zoom")
    assert_close(zoomed, [crop if crop[0, 0, 0] < crop[0, -1, 0] else crop[:, ::-1] for crop in crops[:40]], most=0)


def test_decoding_only_a_jpegs_crop_changes_no_pixel(load):
    files = [encode(PHOTO, "JPEG", subsampling=kind, progressive=way) for kind in range(3) for way in (False, True)]
    decoded = [encode(shown(file), "PNG") for file in files]
    assert_close(*(load(part, (112, 112), "crop", epochs=10) for part in (files, decoded)), most=0.01)


def test_harmless_faults_of_cameras_files_pass(load):
    clean = encode(PHOTO.rotate(90, expand=True), "JPEG")
    tables = clean.index(b"\xff\xdb")
    files = [
        clean[:-2],
        clean + b"\0\0\0\x18ftypmp42 a motion photo's video" * 99,
        clean[:-2] + b"spare\xff\xd9\0",
        clean[:tables] + b"spare" + clean[tables:],
        clean.replace(b"JFIF\0\1", b"JFIF\0\7"),
        clean[:2] + b"\xff\xe1\0\x10Exif\0\0MM\0*\xff\xff\xff\xf0" + clean[2:],
        clean[:2] + (b"\xff\xe2\xff\xff" + bytes(65533)) * 3 + clean[2:],
    ]
    assert_close(load(files, (112, 112)), [prepared(shown(clean), 112)] * len(files))


def test_a_bad_file_is_named_with_its_fault(load):
    tall = PHOTO.resize((100, 600))  # the crop ends well above the cut
    whole = [encode(tall, kind) for kind in ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")]
    whole.append(encode(tall, "JPEG", progressive=True))
    faults = [(file[:cut], "cut off") for file in whole for cut in (30, len(file) * 9 // 10)]
    faults += [
        (whole[-1][: whole[-1].rindex(b"\xff\xc4")], "cut off"),  # between two scans
        (whole[0][:-2000] + bytes(20000), "cut off"),
        (whole[0][:1000] + whole[0][-200:], "premature end"),
        (whole[1][:1000] + bytes(8) + whole[1][1008:], "cannot decode the PNG"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "not a JPEG"),
        (encode(tall.convert("F"), "TIFF"), "32-bit floats"),
        (tiff(np.zeros((8, 8), np.int16)), "16-bit signed"),
        (tiff(np.asarray(tall), subfiletype=1), "camera raw"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (png(np.zeros((8, 8), np.uint8), 0, interlaced=True, size=(90000, 90000)), "90000x90000 pixels"),
    ]
    for number, (contents, fault) in enumerate(faults):
        error = load([contents])
        assert isinstance(error, str) and "猫/000.JPEG" in error and fault in error, (number, error)
