CREATE INDEX run_figures_by_account ON run_figures (account, until);
