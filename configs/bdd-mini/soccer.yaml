# bdd-mini: SOCCER. tools/adaptation_table.py gives the datasets.
_BASE_: [../short/soccer.yaml, ../parts/bdd_mini.yaml]
