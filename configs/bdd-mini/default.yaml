# bdd-mini: the default recipe. tools/adaptation_table.py gives the datasets.
_BASE_: ../short/default.yaml
