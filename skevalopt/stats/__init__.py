"""skevalopt.stats"""
