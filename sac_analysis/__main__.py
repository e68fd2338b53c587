from sac_analysis.cli.main import run

run()
