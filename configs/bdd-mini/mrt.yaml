# bdd-mini: MRT. tools/adaptation_table.py gives the datasets.
_BASE_: [../short/mrt.yaml, ../parts/bdd_mini.yaml]
