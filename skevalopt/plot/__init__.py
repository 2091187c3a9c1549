"""skevalopt.plot"""
