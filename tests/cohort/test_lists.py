import re

import openpyxl
import pytest

from mdpet_cli.commands._lines import Line
from mdpet_cli.commands._rows import read_listing
from mdpet_cli.errors import InputError


@pytest.fixture
def read(tmp_path):
    for name in ("Müller, A", "p2/gates", "p3"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("g1.nii", "g2.nii"):
        (tmp_path / "p3" / name).touch()

    def read(content, encoding="utf-8", command=None, shared=()):
        if content is not None:
            (tmp_path / "list.csv").write_bytes(content.encode(encoding))
        return read_listing(next(tmp_path.glob("list.*")), command, shared)

    return read


@pytest.fixture
def clean(tmp_path):
    return {
        "007": Line("correct", ("--reference=4", "--no-denoise"), (str(tmp_path / "Müller, A"),)),
        "b": Line("correct", (), (str(tmp_path / "p2" / "gates"),)),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'study,input,reference,denoise\n007,"Müller, A",4,no\nb,p2/gates,,\n',
        "sep=;\r\nStudy ID;Folder;Reference;Denoise\r\n007;Müller, A;4,0;FALSE\r\nb;p2\\gates;;\r\n;;;\r\n",
        "Liver, 2026\t\n\n\tID\t Input \t--reference\tNo denoise\tAge\n\t007\tMüller, A\t4\tx\t61\n\n\tb\tp2/gates/",
        'reference, denoise, input, study\r4, N, "Müller, A", 007\r# later\r, , """p2/gates""", b\r',
    ],
)
def test_text_as_people_save_it(read, clean, text, encoding):
    assert read(text, encoding).lines == clean


def test_accents_as_macos_writes_them(read, clean):
    assert read("study;input\n007;Mu\u0308ller, A").lines["007"].inputs == clean["007"].inputs


def test_a_workbook(read, clean, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Studies")
    for row in (["Liver cohort"], [], ["Study", "Input", "Reference", "Denoise", "Age"]):
        sheet.append(row)
    for row in (["007", "Müller, A", 4.0, False, 61], [], ["b", "p2/gates"]):
        sheet.append(row)
    book.save(tmp_path / "list.xlsx")
    assert (read(None).lines, read(None).ignored) == (clean, ["Age"])
    (tmp_path / "list.xlsx").write_bytes((tmp_path / "list.xlsx").read_bytes()[:999])
    with pytest.raises(InputError, match="not a whole"):
        read(None)


def test_names_come_from_the_inputs_and_stay_inside_the_output(read, tmp_path):
    lines = read("input\np3/g*.nii\nMüller, A\np3/g1.nii; p3/g2.nii\n").lines
    assert list(lines) == ["p3", "Müller, A", "p3_g1"]
    assert lines["p3"].inputs == lines["p3_g1"].inputs == (str(tmp_path / "p3/g1.nii"), str(tmp_path / "p3/g2.nii"))
    assert list(read("study,input\n../../x,p3\n..,p3\n/etc,p3\n").lines) == ["_.._x", "row-3", "_etc"]


def test_cells_follow_the_shared_options_and_so_win(read):
    (line,) = read("input;by;offset\np3;Amplitude;-2,5", shared=["--recon", "r", "--by=phase"]).lines.values()
    assert (line.command, line.options) == ("run", ("--recon", "r", "--by=phase", "--by=amplitude", "--offset=-2.5"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of headings"),
        ("p3\np2", "no row of headings"),
        ("study,input\n,\n", "no study under them"),
        ("study,input\na,p3\nA,p2", "rows 2 and 3"),
        ("input,refrence\np3,1", "meant to be 'reference'"),
        ("input,Reference gate\np3,1", "meant to be 'reference'"),
        ("input,reference,Reference\np3,1,2", "two columns"),
        ("folder,file\np3,g1.nii", "'folder' and 'file'"),
        ("input,recon,keep (%)\np3,r,1", "move the %"),
    ],
)
def test_lists_that_are_refused(read, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input,denoise\np3,perhaps", "yes or no"),
        ("input,command\np3,batch", "not a command"),
        ("input,reference\np3,first", "--reference"),
        ("study,input\na,", "no input"),
        ("study,input\na,Müller, A", "more cells"),
        ("input,gates json\np3,p3/*", "takes one file"),
        ('input,command,rate\np3,gate,"1,000"', "thousands or a decimal"),
    ],
)
def test_a_bad_row_is_that_studys_problem(read, tmp_path, text, message):
    (line,) = read(text).lines.values()
    assert message in line.as_study("a", tmp_path / "out", device="cpu", force=False).problem
