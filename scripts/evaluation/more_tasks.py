"""Further tuning tasks, with folders of their own. None is unseen."""

from evaluation.folders import SERVER, THESIS
from evaluation.judging import Task, equals, gains, has, swaps

_THESIS = {
    "read": [
        Task("when's the first draft due? see deadlines.md", "19"),
        Task("According to the methods chapter, how many traps did we set?", "48"),
        Task("Quel est le titre dans main.tex ?", "Bees in Cities"),
    ],
    "find": [
        Task("I can't remember where draw_map lives. Can you look?", r"plot\.py"),
        Task("Which chapter mentions ethanol?", "methods"),
        Task("What .csv files do I have?", r"(?s)(?=.*april)(?=.*june)"),
    ],
    "edit": [
        Task(
            "There's a typo in chapters/intro.tex: teh should be the.",
            files={"laptop:chapters/intro.tex": swaps("teh", "the")},
        ),
        Task(
            "Please use 5000 iterations in analysis/params.ini",
            files={"laptop:analysis/params.ini": swaps("2000", "5000")},
        ),
        Task(
            "Take Andrena out of species.txt.",
            files={"laptop:species.txt": lambda old, new: new.split() == _without(old, "Andrena")},
        ),
    ],
    "files": [
        Task("Get rid of scratch.txt", files={"laptop:scratch.txt": None}),
        Task(
            "refs.bib should be called sources.bib.",
            files={"laptop:refs.bib": None, "laptop:sources.bib": equals(THESIS["refs.bib"])},
        ),
        Task(
            "Start a new file chapters/results.tex with the text: To be written.",
            files={"laptop:chapters/results.tex": has("To be written")},
        ),
    ],
    "run": [
        Task("What do I get from python3 analysis/mean.py?", "26"),
        Task("Work out 391 * 27 in the shell.", "10,?557"),
        Task("How many words are in chapters/methods.tex?", r"\b10\b"),
    ],
    "steps": [
        Task(
            "Back up main.tex as main.old, then change 11pt to 12pt in main.tex.",
            files={
                "laptop:main.old": equals(THESIS["main.tex"]),
                "laptop:main.tex": swaps("11pt", "12pt"),
            },
        ),
        Task(
            "Somewhere DPI is set to 150. Raise it to 300.",
            files={"laptop:analysis/plot.py": swaps("150", "300")},
        ),
        Task(
            "Delete main.aux and add Halictus to species.txt.",
            files={"laptop:main.aux": None, "laptop:species.txt": gains("Halictus")},
        ),
    ],
}

_SERVER = {
    "read": [
        Task("How much memory may redis use on study? Look in etc/redis.conf.", "256"),
        Task("Give me the pager number from oncall.md.", "555.0163"),
        Task("Welches Image steht in compose.yml auf study?", "postgres"),
    ],
    "find": [
        Task("Locate drainQueue on study.", r"Worker\.java"),
        Task("Did any job hit an ERROR in study's var/jobs.log? Which?", "invoice"),
        Task("Show me which scripts study has under cron.", r"(?s)(?=.*backup)(?=.*health)"),
    ],
    "edit": [
        Task(
            "study: upgrade postgres to 16 in compose.yml",
            files={"study:compose.yml": swaps("15", "16")},
        ),
        Task(
            "Put 10.0.0.12 at the bottom of etc/allowlist on study.",
            files={"study:etc/allowlist": gains(r"10\.0\.0\.12")},
        ),
        Task(
            "Cambia retries a 5 en app/Worker.java, en study.",
            files={"study:app/Worker.java": swaps("3", "5")},
        ),
    ],
    "files": [
        Task("var/app.pid is stale, remove it.", files={"study:var/app.pid": None}),
        Task(
            "Duplicate etc/redis.conf as etc/redis.conf.orig on study.",
            files={"study:etc/redis.conf.orig": equals(SERVER["etc/redis.conf"])},
        ),
        Task(
            "On laptop, save a note saying 'rotate the keys' in reminders.txt.",
            files={"laptop:reminders.txt": has("rotate the keys")},
        ),
    ],
    "run": [
        Task("Execute cron/health.sh on study. How full is the disk?", "83"),
        Task("On study, run: grep -c ok var/jobs.log", r"\b3\b|three"),
        Task("Get the md5sum of motd.txt on laptop.", "417368d01a20"),
    ],
    "steps": [
        Task(
            "Send study's etc/allowlist to laptop as allowed.txt.",
            files={"laptop:allowed.txt": equals(SERVER["etc/allowlist"])},
        ),
        Task(
            "Look up beta's address in hosts.txt on laptop and append it to etc/allowlist on study",
            files={"study:etc/allowlist": gains(r"10\.0\.0\.9")},
        ),
        Task(
            "On study, set KEEP_DAYS to 30 in cron/backup.sh, run it and tell me its output.",
            "keeping 30",
            files={"study:cron/backup.sh": swaps("14", "30")},
        ),
    ],
}

TASKS = {"thesis": _THESIS, "server": _SERVER}


def _without(text, word):
    return [each for each in text.split() if each != word]
