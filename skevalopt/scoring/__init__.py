"""skevalopt.scoring"""
