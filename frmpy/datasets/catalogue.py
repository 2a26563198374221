"""The columns, source and terms of each bundled data set."""

from typing import NamedTuple


class Entry(NamedTuple):
    """One data set. A key of `columns` may list several columns that share a meaning."""

    subject: str
    columns: dict[str, str]
    credit: str
    package: str
    suffix: str = ".csv"


# The R packages that the data came with, and the terms under which each is distributed.
LICENCES = {
    "R": "the GNU GPL, version 2 or 3",
    "DAAG": "the GNU GPL, version 3",
    "OpenMx": "the Apache License, version 2.0",
} | dict.fromkeys(
    ["flexmix", "lme4", "mclust", "mixtools", "poLCA"], "the GNU GPL, version 2 or later"
)


CATALOGUE = {
    "airquality": Entry(
        "New York's air on 153 days of 1973, with missing values.",
        {
            "Ozone": "ozone, parts per billion",
            "Solar.R": "solar radiation, langleys",
            "Wind": "wind speed, miles per hour",
            "Temp": "the day's highest temperature, degrees Fahrenheit",
            "Month, Day": "the date",
        },
        "New York State Department of Conservation and the US National Weather Service, "
        "in Chambers, Cleveland, Kleiner and Tukey (1983).",
        "R",
    ),
    "ais": Entry(
        "Blood and body measurements of 202 athletes at the Australian Institute of Sport.",
        {
            "rcc, wcc": "red and white cell counts",
            "hc": "haematocrit, percent",
            "hg": "haemoglobin concentration",
            "ferr": "plasma ferritin",
            "bmi": "body mass index",
            "ssf": "sum of skin folds",
            "pcBfat": "body fat, percent",
            "lbm": "lean body mass, kg",
            "ht, wt": "height in cm and weight in kg",
            "sex": "f or m",
            "sport": "the athlete's sport",
        },
        "Telford and Cunningham (1991).",
        "DAAG",
    ),
    "betablocker": Entry(
        "Deaths after a heart attack in both arms of a beta-blocker trial at 22 centres.",
        {
            "Deaths": "patients who died",
            "Total": "patients in the arm",
            "Center": "the centre's number",
            "Treatment": "Control or Treated",
        },
        "Yusuf, Peto, Lewis, Collins and Sleight (1985), in McLachlan and Peel (2000).",
        "flexmix",
    ),
    "biochemists": Entry(
        "Articles by 915 doctoral students of biochemistry: overdispersed counts.",
        {
            "art": "articles in the last three years of the doctorate",
            "fem": "Men or Women",
            "mar": "Married or Single",
            "kid5": "children aged five or under",
            "phd": "the department's prestige",
            "ment": "the mentor's articles in the same three years",
        },
        "Long (1990).",
        "flexmix",
    ),
    "carcinoma": Entry(
        "Seven pathologists' readings of 118 slides of the uterine cervix.",
        {"A, B, C, D, E, F, G": "one pathologist's verdict: 1 no carcinoma, 2 carcinoma"},
        "Agresti (2002), table 13.1.",
        "poLCA",
    ),
    "cheating": Entry(
        "What 319 undergraduates said about their own cheating (1 no, 2 yes).",
        {
            "LIEEXAM": "lied to get out of an exam",
            "LIEPAPER": "lied to hand in a paper late",
            "FRAUD": "bought a paper, or saw an exam beforehand",
            "COPYEXAM": "copied answers in an exam",
            "GPA": "grade point average in five ascending bands; four are missing",
        },
        "Dayton (1998).",
        "poLCA",
    ),
    "co2data": Entry(
        "Income and emissions of 28 countries in 1996.",
        {
            "GNP": "gross national product per head",
            "CO2": "carbon dioxide emitted per head",
            "country": "the country's abbreviation",
        },
        "Hurn, Justel and Robert (2003).",
        "mixtools",
    ),
    "diabetes": Entry(
        "Glucose tolerance tests of 145 adults. This is mclust's copy, kept for comparison with "
        "published fits: its measurements are mislabelled, and row 104 has 45 for 455.",
        {
            "class": "the diagnosis: Normal, Chemical or Overt",
            "glucose": "fasting plasma glucose",
            "insulin": "despite the name, the area under the glucose curve",
            "sspg": "despite the name, the area under the insulin curve",
        },
        "Reaven and Miller (1979).",
        "mclust",
    ),
    "election": Entry(
        "How well six traits fit Gore and Bush, by 1,785 US respondents in 2000, some answers "
        "missing. The traits: moral, caring, knowledgeable, good leader, dishonest, intelligent.",
        {
            "MORALG, CARESG, KNOWG, LEADG, DISHONG, INTELG": "Gore's ratings, in four levels",
            "MORALB, CARESB, KNOWB, LEADB, DISHONB, INTELB": "Bush's ratings, in four levels",
            "VOTE3": "the vote: 1 Gore, 2 Bush, 3 another",
            "AGE": "age in years",
            "EDUC": "education in seven ascending levels",
            "GENDER": "1 male, 2 female",
            "PARTY": "from 1, strong Democrat, to 7, strong Republican",
        },
        "The American National Election Studies (2000).",
        "poLCA",
        ".csv.gz",
    ),
    "faithful": Entry(
        "272 eruptions of the Old Faithful geyser.",
        {"eruptions": "the eruption's length, minutes", "waiting": "minutes until the next one"},
        "Haerdle (1991).",
        "R",
    ),
    "growth": Entry(
        "Simulated linear growth of 500 people in two classes, one row a person.",
        {"x1, x2, x3, x4, x5": "the outcome at times 0 to 4"},
        "The OpenMx project, as myGrowthMixtureData.",
        "OpenMx",
    ),
    "iris": Entry(
        "Fifty flowers from each of three species of iris.",
        {
            "Sepal.Length, Sepal.Width, Petal.Length, Petal.Width": "sizes in cm",
            "Species": "setosa, versicolor or virginica",
        },
        "Anderson (1935) and Fisher (1936).",
        "R",
    ),
    "npreg": Entry(
        "200 simulated rows from two regressions, with responses of three families.",
        {
            "x": "the covariate",
            "yn, yp, yb": "a Gaussian, a Poisson and a binary response",
            "class": "the true class",
            "id1, id2": "two groupings of the rows",
        },
        "Leisch (2004), as NPreg.",
        "flexmix",
    ),
    "sleepstudy": Entry(
        "Reaction times of 18 people over ten days of a study of sleep restriction.",
        {
            "Reaction": "the day's mean reaction time, ms",
            "Days": "the day, 0 to 9",
            "Subject": "the person's number",
        },
        "Belenky and others (2003).",
        "lme4",
    ),
}
