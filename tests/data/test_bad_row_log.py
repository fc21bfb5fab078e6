from tests.support import as_csv, write


def test_a_skipped_row_is_named_once_by_its_line(cli, tmp_path, rows):
    write(tmp_path / "a.csv", f"fen,cp,result\n\n{as_csv(rows[:50])}x,1,1.0\n{as_csv(rows[50:])}")
    err = cli("convert", "a.csv", "--out", "b.csv", "--skip-bad-rows", "--dedupe").err
    assert err.count("a.csv, line") == err.count("a.csv, line 53:") == 1


def test_skipping_every_row_is_an_error(cli, tmp_path, rows):
    write(tmp_path / "a.csv", as_csv(rows).replace("k", "q"))
    assert "every row is bad" in cli("convert", "a.csv", "--out", "b.csv", "--skip-bad-rows", status=2).err
    assert not (tmp_path / "b.csv").exists()
