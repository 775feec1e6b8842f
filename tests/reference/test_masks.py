"""Folders of images and masks, with files that PIL writes, against PIL's resizing."""

import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

IGNORED = -100
CLASSES = np.random.default_rng(0).integers(0, 4, (5, 7), dtype=np.uint8)
MASK = np.kron(CLASSES, np.ones((9, 9), np.uint8))  # 63 wide and 45 high


@pytest.fixture
def load(snug):
    """Gives the pictures' first channel, the labels and the classes' counts, or the text of the error."""

    def load(size=MASK.shape, augment="none", resize="crop", epochs=1, part="train", val_split=0, bad="strict"):
        words = [snug.build / "tests" / "dump_masks", snug.folder, *size, augment, resize, epochs, part, val_split, bad]
        done = subprocess.run([str(word) for word in words], capture_output=True, timeout=60)
        if done.returncode == 2:
            return done.stderr.decode()
        assert done.returncode == 0, done.stderr
        counts, _, rest = done.stdout.partition(b"\n")
        samples = np.frombuffer(rest, [("inputs", np.uint8, (3, *size)), ("labels", np.int64, size)])
        return samples["inputs"][:, 0], samples["labels"], [int(count) for count in counts.split()]

    return load


@pytest.fixture
def save(tmp_path):
    def save(name, image, orientation=1, **options):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        exif = Image.Exif()
        exif[0x0112] = orientation
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / name, exif=exif, **options)
        return Image.open(tmp_path / name)

    return save


def palette(indices):
    image = Image.fromarray(indices)
    image.putpalette(np.random.default_rng(1).integers(0, 256, 768, dtype=np.uint8).tobytes())
    return image


def labels_of(mask):
    mask = np.asarray(mask).astype(np.int64)
    return np.where(mask == 255, IGNORED, mask)


@pytest.mark.parametrize("size", [(45, 63), (16, 20), (100, 128)])
def test_a_palette_gives_indices_resized_by_nearest_and_255_is_ignored(load, save, size):
    mask = np.random.default_rng(2).choice(np.array([0, 1, 5, 255], np.uint8), MASK.shape)
    save("images/a.jpg", MASK)
    save("masks/a.png", palette(mask))
    _, labels, counts = load(size)
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(size, mask.shape, strict=True)
    )
    assert np.array_equal(labels[0], labels_of(mask[rows][:, columns]))
    assert np.mean(labels[0] == labels_of(palette(mask).resize(size[::-1], Image.NEAREST))) > 0.95  # but for ties
    assert counts == [np.sum(mask == number) for number in range(6)]


def test_every_kind_of_file(load, save):
    grey = Image.fromarray(MASK)
    wide = MASK.astype(np.uint16) * 85 + 45  # 45, 130, 215 and 300
    kinds = [(grey.convert(mode), "PNG", {}, MASK) for mode in ("L", "LA", "RGB", "RGBA")]
    kinds += [(grey.convert(mode), "tif", {}, MASK) for mode in ("L", "I", "F")]
    kinds += [(grey, "bmp", {}, MASK), (grey, "webp", {"lossless": True}, MASK)]
    kinds += [(palette(MASK), "PNG", options, MASK) for options in ({"bits": 2}, {"transparency": 0})]
    kinds += [(palette(MASK), extension, {}, MASK) for extension in ("tif", "bmp", "gif")]
    kinds += [(Image.fromarray(wide), extension, {}, wide) for extension in ("png", "tif")]
    for number, (image, extension, options, _) in enumerate(kinds):
        save(f"Images/day.1/{number:02}.x.JPG", MASK)
        save(f"Masks/day.1/{number:02}.x.{extension}", image, **options)
    _, labels, counts = load()
    assert np.array_equal(labels, [expected for *_, expected in kinds])
    assert len(counts) == 301


def test_binary_masks_of_any_format_even_with_soft_edges(load, save):
    wanted = MASK > 1
    white = Image.fromarray(wanted * np.uint8(255))
    for number, (extension, image) in enumerate([("png", white.convert("1")), ("gif", white), ("jpg", white)]):
        save(f"images/{number}.jpg", MASK)
        save(f"masks/{number}.{extension}", image)
    assert np.array_equal(load()[1], [wanted] * 3)


def test_a_gif_that_renumbers_greys_keeps_their_classes(load, save):
    masks = [np.where(MASK > 1, np.uint8(number), MASK * np.uint8(255)) for number in (3, 5)]
    for number, mask in enumerate(masks):
        save(f"images/{number}.jpg", MASK)
        save(f"masks/{number}.gif", mask)
    assert np.array_equal(load()[1], labels_of(masks))


def test_twelve_bit_pictures_are_refused_as_bytes(load, save):
    save("images/a.png", MASK.astype(np.uint16) * 1000)
    save("masks/a.png", MASK)
    assert "use only the lower of their 16 bits" in load()


@pytest.mark.parametrize("augment, resize", [("crop", "crop"), ("flip", "crop"), ("flip", "pad")])
def test_image_and_mask_share_crop_flip_and_turn(load, save, augment, resize):
    for orientation in range(1, 9):
        save(f"images/{orientation}.png", 50 * MASK + 1, orientation)
        save(f"masks/{orientation}.png", MASK)
    pictures, labels, _ = load((96, 80), augment, resize, epochs=4)
    for picture, label in zip(pictures, labels, strict=True):
        plain = (picture % 50 == 1) & (label != IGNORED)  # away from the blurred borders
        assert plain.mean() > 0.4 and np.mean(picture[plain] // 50 == label[plain]) > 0.97
    assert len({label.tobytes() for label in labels}) >= (32 if augment == "crop" else 8)


def test_a_mask_may_be_upright_or_have_its_own_turn(load, save):
    upright = np.asarray(ImageOps.exif_transpose(save("masks/a.png", MASK, 6)))
    save("masks/b.png", upright)
    for name in "ab":
        save(f"images/{name}.jpg", MASK, 6)
    assert np.array_equal(load(upright.shape)[1], [upright, upright])


def test_other_masks_tell_how_one_was_painted_that_fits_either_way(load, save):
    save("images/a.jpg", MASK, 3)
    save("masks/a.png", MASK)
    assert "a.png' is turned by its EXIF orientation" in load()
    save("images/b.jpg", MASK, 6)
    for sideways, expected in ((MASK.T, MASK), (MASK, MASK[::-1, ::-1])):
        save("masks/b.png", sideways)
        assert np.array_equal(load()[1][0], expected)


def test_padding_keeps_the_aspect_ratio_and_is_ignored(load, save):
    picture = save("images/a.png", 50 * MASK)
    save("masks/a.png", MASK)
    (ours,), (labels,), _ = load((100, 126), resize="pad")
    assert np.abs(ours[:90].astype(int) - picture.resize((126, 90), Image.BILINEAR)).max() <= 1
    assert np.array_equal(labels[:90], np.kron(MASK, np.ones((2, 2))))
    assert np.all(ours[90:] == 123) and np.all(labels[90:] == IGNORED)


@pytest.mark.parametrize("place", ["{part}/{kind}", "{kind}/{part}"])
@pytest.mark.parametrize("held", ["val", "test"])
def test_parts_share_the_class_count(load, save, place, held):
    for part, mask in [("train", MASK), (held, MASK + 2)]:
        save(place.format(part=part, kind="images") + "/a.jpg", MASK)
        save(place.format(part=part, kind="masks") + "/a.png", mask)
    for part, mask in [("train", MASK), ("held", MASK + 2)]:
        _, labels, counts = load(part=part, augment="none" if part == "train" else "crop")
        assert np.array_equal(labels, [mask]) and len(counts) == 6


def test_a_split_keeps_pairs_together(load, save):
    for number in range(10):
        save(f"images/{number}.png", np.full_like(MASK, number))
        save(f"masks/{number}.png", np.full_like(MASK, number))
    parts = [load(part=part, val_split=0.3) for part in ("train", "held")]
    assert all(np.array_equal(pictures, labels) for pictures, labels, _ in parts)
    assert sorted([*parts[0][1][:, 0, 0], *parts[1][1][:, 0, 0]]) == list(range(10)) and len(parts[1][1]) == 3


@pytest.mark.parametrize(
    "files, message",
    [
        ({"images/b.jpg": MASK}, "images/b.jpg' has no mask"),
        ({"masks/b.png": MASK}, "masks/b.png' has no image"),
        ({"masks/a.jpg": MASK}, "are masks of one image"),
        ({"masks/a.png": MASK[1:]}, "a.png' is 63x44 pixels, but its image is 63x45"),
        ({"masks/a.png": np.random.default_rng(0).integers(0, 256, (*MASK.shape, 3), np.uint8)}, "it is a photo"),
        ({"images/b.jpg": MASK, "masks/b.jpg": MASK}, "b.jpg' is a JPEG"),
        ({"masks/a.png": 0 * MASK}, "hold only 0"),
    ],
)
def test_a_fault_is_named(load, save, files, message):
    for name, image in ({"images/a.jpg": MASK, "masks/a.png": MASK} | files).items():
        save(name, image)
    assert message in load()


def test_a_damaged_mask_is_an_error_or_skipped(load, save, tmp_path):
    for name in "abc":
        save(f"images/{name}.jpg", MASK)
        save(f"masks/{name}.png", MASK)
    (tmp_path / "masks/b.png").write_bytes((tmp_path / "masks/a.png").read_bytes()[:-40])
    assert "b.png' is cut off" in load()
    (tmp_path / "masks/c.png").write_bytes(b"")
    assert np.array_equal(load(bad="skip")[1], [MASK, *np.full((2, *MASK.shape), IGNORED)])
