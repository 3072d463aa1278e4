# bdd-mini: daod's own recipe. tools/adaptation_table.py gives the datasets.
_BASE_: [../short/default.yaml, ../parts/bdd_mini.yaml]
