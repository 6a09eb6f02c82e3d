import random

import pytest

from eigenfit._files import ReadOptions, TableFile

WORDS = [
    ("cp932", "都市・店 東京 大阪 名古屋 札幌"),
    ("cp932", "item りんご みかん ｶﾒﾗ"),
    ("cp1250", "sprzedaż Łódź Gdańsk Wrocław Poznań"),
    ("cp1250", "město Plzeň Třebíč Přerov Brno"),
    ("cp1250", "város Győr Pécs Gödöllő"),
    ("cp1251", "город Москва Казань Омск"),
    ("cp1252", "Größe München Köln Berlin"),
    ("cp1252", "année Orléans Besançon Genève"),
    ("cp1252", "año Málaga Logroño Madrid"),
    ("cp1252", "town Tromsø Oslo Bergen"),
    ("cp1252", "cost(£) cheap dear"),
    ("cp1252", "remark it’s £5? “good” ½ 12°C"),
    ("cp1252", "m² it’s “fine” a–b"),
]


@pytest.mark.parametrize("n_rows", [0, 2000])
@pytest.mark.parametrize(("legacy", "words"), WORDS)
def test_text_comes_back_with_a_note_unless_it_is_utf_8(tmp_path, legacy, words, n_rows):
    (name, *cells), draw = words.split(), random.Random(0)
    cells += draw.choices(cells, k=n_rows)
    text = f"{name},x\n" + "".join(f"{cell},{draw.random():.4f}\n" for cell in cells)
    for encoding in (legacy, "utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "t").write_bytes(text.encode(encoding))
        table = TableFile(tmp_path / "t").scan()
        assert table.read()[name].tolist() == cells
        assert len(table.notes) == (not encoding.startswith("utf-8"))


@pytest.mark.parametrize("sign", "£€¥")
def test_a_currency_sign_is_no_letter(tmp_path, sign):
    (tmp_path / "t").write_bytes(f"item,price\ntea,{sign}12.50\njam,{sign}3\n".encode("cp1252"))
    table = TableFile(tmp_path / "t").scan()
    assert (table.read()["price"].tolist(), table.units) == ([12.5, 3], {"price": sign})


def test_another_encoding_can_be_named(tmp_path):
    (tmp_path / "t").write_bytes("πόλη,x\nΑθήνα,1\n".encode("cp1253"))
    table = TableFile(tmp_path / "t", ReadOptions(encoding="cp1253")).scan()
    assert (table.read()["πόλη"].tolist(), table.notes) == (["Αθήνα"], [])
