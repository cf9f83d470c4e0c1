import json

import cv2
import numpy as np
import pytest
from PIL import Image

from pixelpg.evaluation.predict import images_in, read_image
from tests.toy_games import Corners, corner


def turned(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6  # "turn a quarter clockwise to view"
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def deep(image, path):
    path.write_bytes(cv2.imencode(".png", np.asarray(image)[..., ::-1] * np.uint16(257))[1])


def converted(mode):
    return lambda image, path: image.convert(mode, palette=Image.Palette.ADAPTIVE).save(path)


FORMS = {
    "plain.png": converted("RGB"),
    "LOUD.JPEG": converted("RGB"),
    "кадр 画面.webp": converted("RGB"),
    "still.gif": converted("P"),
    "alpha.png": converted("RGBA"),
    "palette.png": converted("P"),
    "inks.jpg": converted("CMYK"),
    "plain.ppm": converted("RGB"),
    "plain.avif": converted("RGB"),
    "deep.png": deep,
    "turned.jpg": turned,
    "large.png": lambda image, path: image.resize((1001, 333)).save(path),
    "small.png": lambda image, path: image.resize((8, 8)).save(path),
}


@pytest.fixture
def predict(cli):
    def call(*arguments):
        code, out, err = cli("predict", *arguments, "--json")
        assert code == 0, err
        return json.loads(out)

    return call


@pytest.mark.parametrize("lit", range(4))
def test_every_form_gives_the_action_of_a_plain_png(predict, corners, tmp_path, lit):
    for name, save in FORMS.items():
        save(Image.fromarray(corner(lit)), tmp_path / name)
    (tmp_path / "._plain.png").write_text("what macOS leaves")
    results = predict(corners, tmp_path)
    assert {each["path"]: each["action"] for each in results} == {
        str(tmp_path / name): lit for name in FORMS
    }
    assert all(sum(each["probabilities"]) == pytest.approx(1) for each in results)


def test_grey_is_the_same_picture_at_8_and_16_bits(tmp_path):
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for values in (grey, grey * np.uint16(257)):
        Image.fromarray(values).save(tmp_path / "grey.png")
        assert np.array_equal(read_image(tmp_path / "grey.png"), np.dstack([grey] * 3))


@pytest.mark.parametrize("scale", [1, 257])
def test_a_32_bit_tiff_is_read_on_the_scale_of_its_values(tmp_path, scale):
    grey = np.arange(256, dtype=np.int32).reshape(16, 16)
    Image.fromarray(grey * scale).save(tmp_path / "grey.tif")
    assert np.array_equal(read_image(tmp_path / "grey.tif"), np.dstack([grey] * 3))


def test_files_that_are_left_out_of_a_folder_are_named(cli, corners, tmp_path):
    Image.fromarray(corner(0)).save(tmp_path / "a.png")
    (tmp_path / "b.heic").touch()
    code, out, err = cli("predict", corners, tmp_path)
    assert code == 0 and "a.png" in out and "b.heic" in err


def test_decimals_in_names_sort_by_their_value(tmp_path):
    names = ["t0.25.png", "t0.5.png", "t2.png", "t10.png"]
    for name in names:
        (tmp_path / name).touch()
    assert [path.name for path in images_in(tmp_path)] == names


def test_a_stack_is_fed_in_natural_order_and_emptied_between_folders(predict, train, tmp_path):
    run = train(Corners, 128, {"frames.stack": 2})
    for folder, names in (("a", ["f2", "F10", "f11"]), ("b", ["1", "2", "3"])):
        (tmp_path / folder).mkdir()
        for lit, name in enumerate(names):
            Image.fromarray(corner(lit)).save(tmp_path / folder / f"{name}.png")
    chances = [each["probabilities"] for each in predict(run, tmp_path / "a", tmp_path / "b")]
    assert chances[:3] == chances[3:]
    loose = predict(run, *sorted((tmp_path / "a").iterdir()))  # as a shell orders them
    assert [each["probabilities"] for each in loose] == chances[:3]
    assert predict(run, tmp_path / "b/3.png")[0]["probabilities"] != chances[2]


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.gif"])
def test_a_cut_off_image_is_refused_unless_allowed(cli, corners, tmp_path, name):
    path = tmp_path / name
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="u1")).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    code, out, err = cli("predict", corners, path)
    assert (code, out) == (2, "") and name in err and "--allow-truncated" in err
    code, out, err = cli("predict", corners, path, "--allow-truncated")
    assert code == 0 and "action" in out and err.startswith("warning:") and name in err


def test_what_cannot_be_read_is_refused_by_name(cli, corners, tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    (tmp_path / "text.png").write_text("no picture")
    (tmp_path / "empty").mkdir()
    causes = {"huge.png": "too large", "text.png": "no image", "empty": "no images", "gone": "path"}
    for name, cause in causes.items():
        code, _, err = cli("predict", corners, tmp_path / name, "--allow-truncated")
        assert code == 2 and name in err and cause in err


def test_a_policy_that_needs_more_than_a_picture_says_so(cli, cockpit, tmp_path):
    code, _, err = cli("predict", cockpit, tmp_path)
    assert code == 2 and "more than a picture" in err
