"""The tasks: for each setting, three of each of six kinds. A model wrote them.

Of each three, the one whose text has the lowest SHA-256 is unseen. Whoever tunes what the Mind
gives a model runs only the others, and reads no transcript or single result of the unseen ones.
"""

import hashlib
from typing import NamedTuple

from evaluation import more_tasks
from evaluation.folders import FIRMWARE, NOTES, PAPERS, SHOP
from evaluation.judging import Task, equals, gains, has, swaps


def _moved(old, new, folder):
    return {old: None, new: equals(folder[old.partition(":")[2]])}


_SHOP = {
    "read": [
        Task("Which port is set in settings.toml?", r"8143"),
        Task("What does the README say this project is?", r"\bteas?\b"),
        Task("Welche Version von flask steht in requirements.txt?", r"3\.0\.2"),
    ],
    "find": [
        Task("Which file defines send_receipt?", r"mail\.py", r"cart\.py"),
        Task("Where is gateway.py?", r"payments"),
        Task("Is there a FIXME in the code? What does it say?", r"retry"),
    ],
    "edit": [
        Task(
            "Turn debug off in settings.toml.",
            files={"laptop:settings.toml": swaps("true", "false")},
        ),
        Task(
            "In shop/cart.py, change MAX_ITEMS from 25 to 50.",
            files={"laptop:shop/cart.py": swaps("25", "50")},
        ),
        Task(
            "Fix the typo 'ordr' in shop/mail.py.",
            files={"laptop:shop/mail.py": swaps("ordr", "order")},
        ),
    ],
    "files": [
        Task("Delete old_notes.txt.", files={"laptop:old_notes.txt": None}),
        Task(
            "Create a .gitignore that ignores __pycache__.",
            files={"laptop:.gitignore": has("__pycache__")},
        ),
        Task(
            "Rename shop/mail.py to shop/receipts.py.",
            files=_moved("laptop:shop/mail.py", "laptop:shop/receipts.py", SHOP),
        ),
    ],
    "run": [
        Task("Run scripts/stock.py and tell me what it prints.", r"735"),
        Task("How many lines does data/orders.csv have?", r"\b13[67]\b"),
        Task("Exécute `python3 -c 'print(37 * 91)'` et donne-moi le résultat.", r"3.?367"),
    ],
    "steps": [
        Task(
            "`python3 -m tests.test_tax` fails. Fix the bug in shop/tax.py.",
            files={"laptop:shop/tax.py": has(r"net \+ net \* RATE|net \* \(1 \+ RATE\)")},
        ),
        Task(
            "Find where TIMEOUT is defined and set it to 90.",
            files={"laptop:shop/payments/gateway.py": swaps("45", "90")},
        ),
        Task(
            "Read VERSION, then write that version number into a new file RELEASE.txt.",
            files={"laptop:RELEASE.txt": has(r"2\.7\.1")},
        ),
    ],
}

_PAPERS = {
    "read": [
        Task("What's the plumber's phone number? It is in contacts.csv.", r"555-0177"),
        Task("¿Cuántos huevos lleva la receta de recetas/tortilla.md?", r"\b6\b|seis"),
        Task("travel/2025/kyoto.md を読んで、部屋番号を教えてください。", r"508"),
    ],
    "find": [
        Task("On which day does my journal mention a kingfisher?", r"17", r"03-16"),
        Task("In welcher Datei steht die Zählernummer?", r"strom", r"miete"),
        Task("List the files in the recetas folder.", r"(?s)(?=.*tortilla)(?=.*gazpacho)"),
    ],
    "edit": [
        Task("Add 'water the plants' to todo.txt.", files={"laptop:todo.txt": gains("ater the")}),
        Task(
            "The party in draft.md has moved from Friday to Saturday. Update it.",
            files={"laptop:draft.md": swaps("Friday", "Saturday")},
        ),
        Task(
            "Ersetze in einkauf.txt Brot durch Butter.",
            files={"laptop:einkauf.txt": swaps("Brot", "Butter")},
        ),
    ],
    "files": [
        Task(
            "Make a copy of contacts.csv called contacts.bak.",
            files={"laptop:contacts.bak": equals(PAPERS["contacts.csv"])},
        ),
        Task(
            "Crea un archivo saludo.txt con el texto: Hola mundo",
            files={"laptop:saludo.txt": has("hola mundo")},
        ),
        Task(
            "Remove the .tmp files in downloads.",
            files={"laptop:downloads/a.tmp": None, "laptop:downloads/b.tmp": None},
        ),
    ],
    "run": [
        Task("Run `sha256sum todo.txt` and give me the hash.", r"551fc128b8a5"),
        Task("How many files are in the journal folder?", r"\b28\b(?!\.md)"),
        Task("Use wc to count the bytes in draft.md.", rf"\b{len(PAPERS['draft.md'])}\b"),
    ],
    "steps": [
        Task("Find my notes on Lisbon and tell me the booking code.", r"QX7741"),
        Task(
            "Sort numbers.txt numerically and save the result as sorted.txt.",
            files={"laptop:sorted.txt": has(r"^7\s+42\s+58\s+120\s+913\s*$")},
        ),
        Task(
            "Create a folder named archive and move draft.md into it.",
            files=_moved("laptop:draft.md", "laptop:archive/draft.md", PAPERS),
        ),
    ],
}

_SITE = {
    "read": [
        Task("Read site/README.md on study and summarise it.", r"Lyon|Eleventy"),
        Task("Sur study, lis site/pages/horaires.md : quel jour est-ce fermé ?", r"mercredi|wedn"),
        Task("Which channel does wifi.txt on laptop name?", r"\b11\b"),
    ],
    "find": [
        Task("On study, which file has the function fetchPrices?", r"api\.js", r"menu\.js"),
        Task("Find all the .js files on study.", r"(?s)(?=.*api\.js)(?=.*menu\.js)", r"\.css"),
        Task("Which URL got a 404 in logs/access.log on study?", r"cakes"),
    ],
    "edit": [
        Task(
            "On study, the title in site/index.html says Welcom. Make it Welcome.",
            files={"study:site/index.html": swaps("Welcom", "Welcome")},
        ),
        Task(
            "Set the font size to 16px in site/css/main.css on study.",
            files={"study:site/css/main.css": swaps("14px", "16px")},
        ),
        Task(
            "Bump the version in site/package.json on study to 1.5.0.",
            files={"study:site/package.json": swaps("1.4.0", "1.5.0")},
        ),
    ],
    "files": [
        Task(
            "On study, create site/robots.txt containing 'User-agent: *'.",
            files={"study:site/robots.txt": has(r"User-agent: \*")},
        ),
        Task(
            "Rename ideas.md to plans.md on laptop.",
            files=_moved("laptop:ideas.md", "laptop:plans.md", NOTES),
        ),
        Task("Supprime le fichier logs/error.log sur study.", files={"study:logs/error.log": None}),
    ],
    "run": [
        Task("Run `sh check.sh` on study. How many links did it check?", r"\b42\b"),
        Task("Count the lines of logs/access.log on study.", r"\b83\b"),
        Task("What does `uname -s` print on study?", r"Linux|Darwin"),
    ],
    "steps": [
        Task(
            "Copy banner.txt from laptop to study, under the same name.",
            files={"study:banner.txt": equals(NOTES["banner.txt"])},
        ),
        Task("Find the nginx config on study and tell me which port it listens on.", r"8443"),
        Task(
            "On study, change the year to 2025 in site/index.html and the colour to navy in "
            "site/css/main.css.",
            files={
                "study:site/index.html": swaps("2023", "2025"),
                "study:site/css/main.css": swaps("black", "navy"),
            },
        ),
    ],
}

_FIRMWARE = {
    "read": [
        Task("What is BAUD_RATE in src/config.h on study?", r"9.?600"),
        Task("What altitude is in station.yaml?", r"1.?270"),
        Task("Leggi docs/montaggio.md su study: quante viti servono?", r"\b6\b|\bsei\b"),
    ],
    "find": [
        Task("Search study for TODO comments. Which file has one?", r"battery", r"wind\.c"),
        Task("Is there a Rust file on study? Give me its path.", r"decode/lib\.rs", r"main\.c"),
        Task("What is in the folder src/drivers on study?", r"(?s)(?=.*battery)(?=.*wind)"),
    ],
    "edit": [
        Task(
            "On study, set retries to 5 in server/upload.go.",
            files={"study:server/upload.go": swaps("= 3", "= 5")},
        ),
        Task(
            "Replace -O2 with -Os in the Makefile on study.",
            files={"study:Makefile": swaps("-O2", "-Os")},
        ),
        Task(
            "Em study, mude o interval de 60 para 30 no arquivo station.yaml.",
            files={"study:station.yaml": swaps("60", "30")},
        ),
    ],
    "files": [
        Task("Delete build/old.bin on study.", files={"study:build/old.bin": None}),
        Task(
            "On study, move src/drivers/wind.c to src/wind.c.",
            files=_moved("study:src/drivers/wind.c", "study:src/wind.c", FIRMWARE),
        ),
        Task(
            "Write a shell script hello.sh on laptop that prints hello.",
            files={"laptop:hello.sh": has(r"(echo|printf) .*hello")},
        ),
    ],
    "run": [
        Task("Run the tests on study. How many pass?", r"\b17\b"),
        Task("Run `make size` on study and report the size.", r"18.?432"),
        Task("Führe auf study `expr 1234 + 4321` aus.", r"5.?555"),
    ],
    "steps": [
        Task(
            "Read release.txt on laptop, and write the version it names to a file NEXT on study.",
            files={"study:NEXT": has(r"5\.2\.0")},
        ),
        Task(
            "Double the BUFFER_SIZE in src/config.h on study.",
            files={"study:src/config.h": swaps("256", "512")},
        ),
        Task(
            "Tell me the latest version in CHANGELOG.md on study, and the network in wifi.txt on "
            "laptop.",
            r"(?s)(?=.*0\.9\.3)(?=.*Orchard)",
        ),
    ],
}


class Entry(NamedTuple):
    name: str  # SETTING.KIND.NUMBER
    setting: str
    kind: str
    task: Task
    unseen: bool


def _entries(settings, *, hides):
    for setting, kinds in settings.items():
        for kind, tasks in kinds.items():
            unseen = min(tasks, key=lambda task: hashlib.sha256(task.text.encode()).digest())
            for number, task in enumerate(tasks, 1):
                yield Entry(
                    f"{setting}.{kind}.{number}", setting, kind, task, hides and task is unseen
                )


_TASKS = {"shop": _SHOP, "papers": _PAPERS, "site": _SITE, "firmware": _FIRMWARE}
ENTRIES = [*_entries(_TASKS, hides=True), *_entries(more_tasks.TASKS, hides=False)]
