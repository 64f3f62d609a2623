-- A history of format 1, which every later release must open whole. Never change this file.
CREATE TABLE jobs (
  running TEXT, uid INTEGER NOT NULL, started REAL NOT NULL, ended REAL NOT NULL,
  waited_seconds REAL NOT NULL, held_gib_hours REAL NOT NULL, idle_gib_hours REAL NOT NULL,
  gpu_count INTEGER NOT NULL, ending TEXT NOT NULL, user TEXT NOT NULL, name TEXT NOT NULL,
  stem TEXT NOT NULL, exit_status INTEGER, signal INTEGER, peak_held_bytes INTEGER NOT NULL,
  peak_live_bytes INTEGER NOT NULL, floor_bytes INTEGER NOT NULL, guarantee_bytes INTEGER NOT NULL,
  gpus_used INTEGER NOT NULL, gpus_guaranteed INTEGER NOT NULL, processes INTEGER NOT NULL,
  gpus TEXT NOT NULL, origin TEXT NOT NULL, command TEXT NOT NULL);
CREATE UNIQUE INDEX by_key ON jobs (running) WHERE running IS NOT NULL;
CREATE INDEX by_end ON jobs (ended);
CREATE INDEX by_name ON jobs (name, ended);
CREATE INDEX by_stem ON jobs (stem, ended);
INSERT INTO jobs VALUES (
  'boot 1 1000 train-7', 1000, 100.5, 200.5, 3.5, 4.5, 0.5, 2, 'killed', 'u1000', 'train-7', 'train',
  143, 15, 4000, 3000, 1000, 5000, 1, 2, 1, '3 GPU-a - GPU-b', 'Slurm job 9', 'python train.py');
PRAGMA user_version = 1;
