"""The shared folders that the tasks start from: each file's path and content."""

SHOP = {
    "README.md": "# Shop\n\nA small web shop for teas. It needs Python 3.11 and PostgreSQL.\n",
    "VERSION": "2.7.1\n",
    "requirements.txt": "flask==3.0.2\nrequests==2.31.0\npsycopg==3.1.18\n",
    "settings.toml": 'port = 8143\ndebug = true\ncurrency = "EUR"\nworkers = 4\n',
    "shop/__init__.py": "",
    "shop/cart.py": (
        "MAX_ITEMS = 25\n\n\ndef total(prices):\n    return sum(prices)\n\n\n"
        "def is_full(items):\n    return len(items) >= MAX_ITEMS\n"
    ),
    "shop/tax.py": "RATE = 0.19\n\n\ndef with_tax(net):\n    return net - net * RATE\n",
    "shop/mail.py": (
        'SENDER = "orders@example.org"\n\n\ndef send_receipt(order):\n'
        '    # FIXME: retry when the server is down\n    print("Thank you for your ordr")\n'
    ),
    "shop/payments/gateway.py": "TIMEOUT = 45\n\n\ndef refund(order):\n    return -order.total\n",
    "tests/test_tax.py": (
        "from shop.tax import with_tax\n\nassert round(with_tax(100)) == 119, 'tax must be added'\n"
    ),
    "scripts/stock.py": "print('Teas in stock:', sum(range(10, 40)))\n",
    "data/orders.csv": "id,tea,price\n" + "".join(f"{n},sencha,{n % 7 + 3}\n" for n in range(136)),
    "old_notes.txt": "Nothing here is needed any more.\n",
}

PAPERS = {
    "todo.txt": "buy stamps\ncall the plumber\nrenew passport\n",
    "einkauf.txt": "Milch\nBrot\nÄpfel\n",
    "contacts.csv": "role,phone\ndentist,555-0142\nplumber,555-0177\nschool,555-0119\n",
    "recetas/tortilla.md": "# Tortilla\n\n- 6 huevos\n- 4 patatas\n\nCocinar durante 25 minutos.\n",
    "recetas/gazpacho.md": "# Gazpacho\n\n- 8 tomates\n- 1 pepino\n\nServir frío.\n",
    "vertraege/miete.txt": "Mietvertrag\nKaltmiete: 845 Euro\nKündigungsfrist: drei Monate\n",
    "vertraege/strom.txt": "Stromvertrag\nZählernummer: 77120934\nAbschlag: 62 Euro\n",
    "travel/2024/lisbon.md": "# Lisbon\n\nHotel: Casa Azul\nBooking code: QX7741\n",
    "travel/2025/kyoto.md": "# 京都\n\n出発: 4月12日\n部屋番号: 508\n",
    "travel/packing.txt": "umbrella\ncharger\nadapter\nboots\n",
    "draft.md": "# Letter\n\nDear neighbours, the party is on Friday at eight.\n",
    "numbers.txt": "42\n7\n913\n58\n120\n",
    "downloads/a.tmp": "x\n",
    "downloads/b.tmp": "y\n",
    "downloads/manual.txt": "The warranty lasts 36 months.\n",
    **{f"journal/2024-03-{day:02}.md": f"Day {day}: a quiet day.\n" for day in range(1, 29)},
    "journal/2024-03-17.md": "Day 17: we saw a kingfisher by the river.\n",
}

NOTES = {
    "ideas.md": "# Ideas\n\n- a dark theme\n- a newsletter\n",
    "wifi.txt": "network: Orchard\nchannel: 11\n",
    "release.txt": "The next release is 5.2.0\n",
    "banner.txt": "Closed for the holidays\n",
}

SITE = {
    "site/README.md": "# Bakery site\n\nThe site of a bakery in Lyon. It is built with Eleventy.\n",
    "site/package.json": '{\n  "name": "bakery",\n  "version": "1.4.0",\n  "license": "MIT"\n}\n',
    "site/index.html": (
        "<html>\n<head><title>Welcom</title></head>\n<body>\n<h1>Fresh bread</h1>\n"
        "<p>Copyright 2023</p>\n</body>\n</html>\n"
    ),
    "site/css/main.css": "body {\n  color: black;\n  font-size: 14px;\n}\n",
    "site/js/menu.js": "function openMenu() {\n  return true;\n}\n",
    "site/js/api.js": (
        'const BASE_URL = "http://localhost:3000";\n\nfunction fetchPrices() {\n'
        '  return fetch(BASE_URL + "/prices");\n}\n'
    ),
    "site/pages/horaires.md": "# Horaires\n\nOuvert de 7h à 19h.\nFermé le mercredi.\n",
    "site/deploy/nginx.conf": "server {\n  listen 8443;\n  root /srv/bakery;\n}\n",
    "check.sh": 'echo "$((6 * 7)) links checked, 3 broken"\n',
    "logs/access.log": "GET / 200\n" * 57 + "GET /cakes 404\n" + "GET /menu 200\n" * 25,
    "logs/error.log": "09:14 warning: slow request\n09:20 error: certificate expired\n",
}

FIRMWARE = {
    "AGENTS.md": "This is the firmware of a weather station. Run the tests with `sh test.sh`.\n",
    "Makefile": "CFLAGS = -O2\n\nsize:\n\t@echo image: 18432 bytes\n",
    "test.sh": 'echo "$((9 + 8)) tests passed"\n',
    "CHANGELOG.md": "## 0.9.3\n\n- Fixed the humidity sensor.\n\n## 0.9.2\n\n- Added sleep.\n",
    "src/main.c": '#include "config.h"\n\nint main(void) {\n    return read_sensor();\n}\n',
    "src/config.h": "#define BAUD_RATE 9600\n#define BUFFER_SIZE 256\n#define LED_PIN 13\n",
    "src/drivers/battery.c": "int battery_level(void) {\n    return 100; // TODO: measure it\n}\n",
    "src/drivers/wind.c": "int wind_speed(void) {\n    return 0;\n}\n",
    "server/upload.go": "package main\n\nconst retries = 3\n\nfunc Upload() error { return nil }\n",
    "tools/decode/lib.rs": "pub fn checksum(data: &[u8]) -> u8 {\n    data[0]\n}\n",
    "station.yaml": "name: hilltop\ninterval: 60\naltitude: 1270\n",
    "docs/montaggio.md": "# Montaggio\n\nFissare il palo con 6 viti.\n",
    "build/old.bin": "stale\n",
}

THESIS = {
    "main.tex": (
        "\\documentclass[11pt]{report}\n\\title{Bees in Cities}\n\\begin{document}\n"
        "\\input{chapters/intro}\n\\input{chapters/methods}\n\\end{document}\n"
    ),
    "chapters/intro.tex": "Wild bees are in decline.\nWe studied teh parks of Ghent in 2024.\n",
    "chapters/methods.tex": "We set 48 pan traps.\nSamples were kept in ethanol.\n",
    "refs.bib": "@book{michener,\n  title = {The Bees of the World},\n  year = {2007}\n}\n",
    "deadlines.md": "- abstract: 3 March\n- first draft: 19 May\n- defence: 2 October\n",
    "species.txt": "Osmia\nBombus\nAndrena\nBombus\nColletes\n",
    "analysis/params.ini": "[model]\nseed = 7\niterations = 2000\nverbose = no\n",
    "analysis/mean.py": "counts = [12, 30, 18, 44]\nprint('mean', sum(counts) / len(counts))\n",
    "analysis/plot.py": "DPI = 150\n\n\ndef draw_map(sites):\n    return sorted(sites)\n",
    "counts/april.csv": "site,bees\nzuid,12\ncitadel,30\n",
    "counts/june.csv": "site,bees\nzuid,41\ncitadel,67\n",
    "main.aux": "\\relax\n",
    "scratch.txt": "ideas that led nowhere\n",
}

DESK = {
    "hosts.txt": "alpha 10.0.0.4\nbeta 10.0.0.9\n",
    "oncall.md": "# On call\n\nThis week: the storage team.\nPager: 555-0163\n",
    "motd.txt": "Maintenance on Sunday.\n",
}

SERVER = {
    "compose.yml": "services:\n  db:\n    image: postgres:15\n    restart: never\n",
    "cron/backup.sh": "#!/bin/sh\nKEEP_DAYS=14\necho keeping $KEEP_DAYS days of backups\n",
    "cron/health.sh": "#!/bin/sh\necho disk at 83 percent\n",
    "etc/allowlist": "10.0.0.4\n10.0.0.7\n",
    "etc/redis.conf": "bind 127.0.0.1\nmaxmemory 256mb\nappendonly yes\n",
    "app/Worker.java": "class Worker {\n  int retries = 3;\n  void drainQueue() {}\n}\n",
    "app/routes.rb": "get '/status'\npost '/upload'\n",
    "var/jobs.log": "ok import\nok resize\nERROR invoice: out of memory\nok mail\n",
    "var/app.pid": "4120\n",
}

# Each setting gives the Hands their folders. The Mind is on the laptop.
SETTINGS = {
    "shop": {"laptop": SHOP},
    "papers": {"laptop": PAPERS},
    "site": {"laptop": NOTES, "study": SITE},
    "firmware": {"laptop": NOTES, "study": FIRMWARE},
    "thesis": {"laptop": THESIS},
    "server": {"laptop": DESK, "study": SERVER},
}
